//! The wheel, in a virtual environment of its own.

use crate::scene::{Scene, assert_the_agent_did_its_work, blocks, promised_output};
use crate::support::Run;

fn installed() -> Scene {
    let scene = Scene::new("python");
    let wheel = scene.package.display();
    scene.machine.outside(&format!(
        "/usr/bin/python3 -m venv --without-pip ../venv
        /usr/bin/python3 -m pip --python ../venv/bin/python install --quiet --no-index {wheel}
        test -e ../venv/lib/*/site-packages/stockade/py.typed"
    ));
    scene
}

#[track_caller]
fn python(scene: &Scene, arguments: &[&str]) -> Run {
    scene.run(scene.machine.home.join("venv/bin/python"), &[&["-X", "dev"], arguments].concat()).never_says("Warning")
}

fn passes(module: &str) {
    let scene = installed();
    scene.copy("tests/sdk/python", "../tests");
    python(&scene, &[&format!("../tests/{module}.py")]).says("\nOK\n").never_says("Ran 0").never_says("Traceback");
    assert_eq!(scene.releases(), 1, "only the approved one arrives");
    scene.assert_no_session_is_left();
}

#[test]
fn each_function_of_the_blocking_form_works() {
    passes("test_blocking");
}

#[test]
fn each_function_of_the_asyncio_form_works() {
    passes("test_asyncio");
}

#[test]
fn the_agent_loop_and_the_manual_s_examples_run() {
    let scene = installed();
    scene.copy("sdk/python/examples", "..");
    assert_the_agent_did_its_work(python(&scene, &["../agent.py"]));
    for example in blocks("python") {
        assert_eq!(python(&scene, &["-c", &example]).stdout, promised_output(&example, "  # "), "{example}");
    }
    assert_eq!(scene.releases(), 1);
    scene.assert_no_session_is_left();
}
