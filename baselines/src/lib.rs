//! Homa's rivals. Each is an [`Engine`](homafab_base::Engine): frames and time go in, and frames come out.

pub mod tcp;
