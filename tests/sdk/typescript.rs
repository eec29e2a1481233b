//! The npm tarball, in a project of its own. What uses it is compiled against the types that it ships.

use std::env;

use crate::scene::{Scene, assert_the_agent_did_its_work, blocks, promised_output};

#[test]
fn each_function_the_agent_loop_and_the_manual_s_examples_work() {
    let scene = Scene::new("typescript");
    let machine = &scene.machine;
    machine.write("../app/package.json", r#"{"type": "module"}"#);
    scene.copy("tests/sdk/typescript", "../app");
    scene.copy("sdk/typescript/examples", "../app");
    let examples = blocks("ts");
    for (index, example) in examples.iter().enumerate() {
        machine.write(format!("../app/manual{index}.ts"), example);
    }
    let tools = env::var("STOCKADE_TEST_TYPESCRIPT").expect("scripts/test sets STOCKADE_TEST_TYPESCRIPT");
    scene.run(
        "sh",
        &[
            "-ec",
            &format!(
                "cd ../app; npm install --silent --offline --no-audit {}
                {tools}/.bin/tsc --strict --target es2022 --module node16 --lib es2022 \
                    --typeRoots {tools}/@types --types node *.ts",
                scene.package.display()
            ),
        ],
    );

    assert_the_agent_did_its_work(scene.run("node", &["../app/agent.js"]));
    for (index, example) in examples.iter().enumerate() {
        let printed = scene.run("node", &[&format!("../app/manual{index}.js")]).stdout;
        assert_eq!(printed, promised_output(example, " // "), "{example}");
    }
    for suite in ["commands", "sessions"] {
        let run = scene.run("node", &["--test-reporter=tap", &format!("../app/{suite}.test.js")]);
        run.says("# fail 0\n").never_says("# pass 0\n").never_says("Warning");
    }
    assert_eq!(scene.releases(), 1, "only the approved one arrives");
    scene.assert_no_session_is_left();
}
