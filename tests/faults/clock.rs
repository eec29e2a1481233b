//! The wall clock jumps, under libfaketime.

use std::process::Command;

use crate::site::Site;
use crate::support::{Finish, Live, with_clock};

const DEPLOY: &str = "get -X POST https://api.test/deploy/1";

fn jumping(site: &Site, command: Command, offset: &str) -> Command {
    with_clock(command, &site.machine.write("../clock", offset))
}

#[test]
fn a_jump_either_way_neither_prolongs_an_approval_nor_breaks_a_log() {
    for (offset, runs) in [("+2h", false), ("-2h", false), ("+1m", true), ("-1m", true)] {
        let site = Site::new(600, "");
        site.run(DEPLOY);
        site.machine.review_latest("approve").succeeds();
        let session = Live::start(&mut jumping(&site, site.session(&format!("echo ready; read go; {DEPLOY}")), "+0"));
        site.machine.write("../clock", offset);
        session.resume().succeeds();
        assert_eq!(site.api.seen().len(), usize::from(runs), "{offset}");
        assert!(site.logs().iter().all(|(result, _)| result == "intact"));
    }
}

#[test]
fn a_token_is_renewed_in_time_though_the_clock_goes_back() {
    let site = Site::new(1, "");
    let session = Live::start(&mut jumping(
        &site,
        site.session("get https://api.test/ >/dev/null; echo ready; read go; sleep 2.5; get https://api.test/"),
        "+0",
    ));
    site.machine.write("../clock", "-3d");
    session.resume().succeeds().says("[200]");
}

#[test]
fn a_session_that_began_under_a_wrong_clock_has_good_certificates_once_it_is_set_right() {
    for offset in ["+400d", "-400d"] {
        let site = Site::new(600, "");
        let script = "get -k https://api.test/ >/dev/null; echo ready; read go; get https://api.test/";
        let session = Live::start(&mut jumping(&site, site.session(script), offset));
        site.machine.write("../clock", "+0");
        session.resume().succeeds().says("[200]");
    }
}

#[test]
fn the_time_limit_is_not_met_by_a_jump() {
    let site = Site::new(600, "[limits]\ntime = '1h'");
    let session = Live::start(&mut jumping(&site, site.session("echo ready; read go; sleep 0.3"), "+0"));
    site.machine.write("../clock", "+2h");
    session.resume().succeeds();
    site.machine.stockade(&["verify"]).finish().succeeds();
}
