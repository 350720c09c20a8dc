//! The built-in transports.

use homafab_baselines::transports;

use crate::catalog::Catalog;

pub(super) fn add_to(catalog: &mut Catalog) {
    catalog.add_transport("homa", homafab_proto::lab::homa);
    catalog.add_transport("homa-linux", homafab_proto::lab::homa_linux);
    #[cfg(target_os = "linux")]
    catalog.add_transport("homa-udp", homa_udp);
    catalog.add_transport("tcp", transports::tcp);
    catalog.add_transport("tcp-bbr", transports::tcp_bbr);
    catalog.add_transport("tcp-prio", transports::tcp_prio);
    catalog.add_transport("dctcp", transports::dctcp);
    catalog.transports.insert("udp", std::sync::Arc::new(|_, path| transports::udp(path)));
    catalog.add_transport("roce", transports::roce);
    catalog.add_transport("roce-prio", transports::roce_prio);
    catalog.add_transport("roce-v1", transports::roce_v1);
    catalog.add_transport("iwarp", transports::iwarp);
    catalog.add_transport("infiniband", transports::infiniband);
    catalog.add_transport("omni-path", transports::omni_path);
    catalog.add_transport("uet", transports::uet);
    catalog.add_transport("uet-prio", transports::uet_prio);
    catalog.add_transport("uet-rccc", transports::uet_rccc);
    catalog.add_transport("roce-sr", transports::roce_sr);
    catalog.add_transport("roce-sr-prio", transports::roce_sr_prio);
    catalog.add_transport("swift", transports::swift);
    catalog.add_transport("hpcc", transports::hpcc);
}

/// Homa with each packet in a UDP datagram.
#[cfg(target_os = "linux")]
fn homa_udp(
    settings: &homafab_proto::lab::Settings,
    path: &homafab_transport::Path,
) -> Result<Box<dyn homafab_transport::Transport>, homafab_base::settings::SettingError> {
    let mut inside = *path;
    inside.mtu -= homafab_live::OverUdp::HEADER;
    let inner = homafab_proto::lab::homa(settings, &inside)?;
    Ok(Box::new(homafab_live::OverUdp { inner, protocol: homafab_proto::wire::PROTOCOL, is_live: path.is_live }))
}
