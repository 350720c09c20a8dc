import pytest

sh = pytest.importorskip("p4runtime_sh.shell")


def test_the_shell_loads_writes_and_reads(address, compiled):
    config = sh.FwdPipeConfig(str(compiled / "homa.p4info.txtpb"), str(compiled / "homa.json"))
    sh.setup(device_id=1, grpc_addr=address, election_id=(0, 1), config=config, verbose=False)
    try:
        route = sh.TableEntry("ipv4_routes")(action="route")
        route.match["dst"] = "10.0.1.0/24"
        route.action["port"] = "3"
        route.action["src_mac"] = "02:00:00:00:00:01"
        route.action["dst_mac"] = "02:00:00:00:00:02"
        route.insert()
        [stored] = [entry.msg() for entry in sh.TableEntry("ipv4_routes").read()]
        assert stored.match == route.msg().match
        # The shell pads values, and the switch answers in the canonical form.
        assert [param.value.hex() for param in stored.action.action.params] == ["03", "020000000001", "020000000002"]
        with pytest.raises(Exception, match="ALREADY_EXISTS"):
            route.insert()
        route.delete()
        assert list(sh.TableEntry("ipv4_routes").read()) == []

        cell = sh.CounterEntry("queue_traffic")
        cell.index = 9
        cell.packet_count = 3
        cell.modify()
        cells = sh.CounterEntry("queue_traffic").read()
        assert [(cell.index, cell.packet_count) for cell in cells if cell.packet_count] == [(9, 3)]
    finally:
        sh.teardown()
