mod adapters;
mod demo_plc;
mod subscribe;

fn main() {}
