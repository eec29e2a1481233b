//! `scripts/demo`, with the programs that this build made.

use std::fs;
use std::path::Path;

use crate::support::{Finish, Machine, binary};

#[test]
fn the_demo_uploads_and_refuses_every_mistake() {
    let cloud = Path::new(env!("CARGO_BIN_EXE_stockade")).with_file_name("examples/demo-cloud");
    assert!(cloud.exists(), "run `cargo build --workspace --examples` first");
    let machine = Machine::new();
    // Without one the script would install it.
    machine.outside("command -v aws");
    let scratch = machine.folder("../scratch");
    // The tests' user may not be able to enter the checkout.
    let script = machine.write("scripts/demo", include_str!("../../scripts/demo"));
    machine.write("scripts/tools", include_str!("../../scripts/tools"));
    let cloud = machine.write("demo-cloud", fs::read(cloud).unwrap());
    machine.outside("chmod +x scripts/demo demo-cloud");
    let mut demo = machine.command(script);
    demo.env("STOCKADE_BINARY", binary()).env("STOCKADE_DEMO_CLOUD", cloud).env("TMPDIR", &scratch);
    demo.finish().succeeds().says("none of the five mistakes got through");
    assert_eq!(scratch.read_dir().unwrap().count(), 0);
    assert!(!machine.state.exists());
}
