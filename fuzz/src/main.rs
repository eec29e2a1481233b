//! Runs the target that `STOCKADE_FUZZ` names. With `STOCKADE_FUZZ_SEEDS`, it first writes its seeds to that folder.

#![no_main]

use std::sync::LazyLock;

use stockade_fuzz::{FuzzTarget, TARGETS};

static CHOSEN: LazyLock<&FuzzTarget> = LazyLock::new(|| {
    let name = std::env::var("STOCKADE_FUZZ").expect("STOCKADE_FUZZ names a target");
    TARGETS.iter().find(|target| target.name == name).expect("there is such a target")
});

libfuzzer_sys::fuzz_target!(
    init: {
        for (folder, (index, seed)) in std::env::var("STOCKADE_FUZZ_SEEDS").iter().cycle().zip((CHOSEN.seeds)().iter().enumerate()) {
            std::fs::write(format!("{folder}/seed-{index}"), seed).expect("the folder can be written");
        }
    },
    |bytes: &[u8]| {
        (CHOSEN.run)(bytes);
    }
);
