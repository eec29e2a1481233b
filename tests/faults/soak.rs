//! Steady traffic, commands and changes, while the credential rotates every other second.

use std::time::Duration;

use crate::site::{Site, usage};
use crate::support::Live;

#[test]
fn memory_and_descriptors_stay_flat() {
    let (site, seconds) = (Site::new(3, ""), crate::scaled("STOCKADE_SOAK_SECONDS", 8));
    let script = "echo ready; while test ! -e stop; do
        curl -fsS -d @a 'https://api.test/[1-10]' >/dev/null; curl -fsS --http1.1 https://api.test/ >/dev/null
        get http://other.test/ >/dev/null; date >scratch; mv scratch b; sleep 0.1; done";
    let session = Live::start(&mut site.session(script));
    let sample = |_| {
        std::thread::sleep(Duration::from_millis(100));
        usage(session.id())
    };
    let samples: Vec<_> = (0..10 * seconds).map(sample).collect();
    site.machine.write("stop", "");
    session.finish().succeeds();

    // The first quarter is for warming up.
    let quarters: Vec<_> = samples.chunks(samples.len() / 4).take(4).collect();
    let [kib, descriptors] = [|sample: &(u64, u64)| sample.0, |sample: &(u64, u64)| sample.1].map(|pick| {
        let median = |quarter: &&[_]| {
            let mut values: Vec<_> = quarter.iter().map(pick).collect();
            *values.select_nth_unstable(quarter.len() / 2).1
        };
        quarters.iter().map(median).collect::<Vec<_>>()
    });
    let (requests, mints) = (site.api.seen().len(), site.tokens.seen().len());
    println!(
        "{requests} requests and {mints} mints. By quarter: {kib:?} KiB of own memory, {descriptors:?} descriptors"
    );
    assert!(mints > 1 && kib[3] < kib[1] + 1024 && descriptors[3] <= descriptors[1] + 3);
    assert_eq!(site.logs()[0].0, "intact");
}
