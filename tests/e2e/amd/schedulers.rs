//! AMD's cards under PBS, Torque and Grid Engine.

use std::fs::File;

use serde_json::json;

use super::harness::*;
use crate::gridengine::harness::{cell, resource, task, xml};

const UNCERTAIN: &str = "a bare number is not a certain name";

#[test]
fn pbs_serves_a_vnodes_gpu_id_if_that_is_certain() {
    for (buses, id, card) in [
        (&SHUFFLED[..4], "/dev/dri/renderD136", Some(1)),
        (&SHUFFLED[..4], "gpu1", None),
        (&IN_ORDER, "gpu1", Some(1)),
    ] {
        let node = AmdNode::new(Model::Mi300x, buses, "");
        write(&node.path("pbs.conf"), format!("PBS_HOME={}", node.folder.display()));
        let placement = json!({
            "host": "n1",
            "schedselect": "1:ngpus=1",
            "exec_vnode": "(n1[0]:ngpus=1)",
            "exec_host2": "n1:15002/0",
            "gpu_ids": {"n1[0]": id},
        });
        write(&node.path("placement"), placement.to_string());
        let mut prolog =
            node.command("prolog --scheduler pbs --job 1.head --request gpu_power=300 --placement");
        prolog.env("PBS_CONF_FILE", node.path("pbs.conf"));
        let ran = run(prolog.stdin(File::open(node.path("placement")).unwrap()));
        assert_eq!(node.tree.watts().iter().position(|watts| *watts == 300), card, "{ran:?}");
        assert_eq!(ran.stderr.contains(UNCERTAIN), card.is_none(), "{ran:?}");
    }
}

#[test]
fn torques_numbers_are_served_only_where_the_orders_agree() {
    for (buses, watts) in [(&IN_ORDER[..], [750, 300, 730, 720]), (&SHUFFLED[..4], IDLE)] {
        let node =
            AmdNode::new(Model::Mi300x, buses, "policy.max_power = 300\ntorque.host = 'node1'");
        write(&node.path("jobgpu"), "node1-gpu1\n");
        let hook = |stage: &str| {
            let mut hook = node.command(&format!(
                "{stage} --scheduler torque -- 5.head alice alice name nodes=1:gpus=1 batch"
            ));
            run(hook.env("PBS_MSHOST", "node1").env("PBS_NODEFILE", node.path("job"))).exits(0)
        };
        assert_eq!(hook("prolog").stderr.contains(UNCERTAIN), watts == IDLE);
        assert_eq!(node.tree.watts(), watts);
        hook("epilog");
        node.assert_idle();
    }
}

#[test]
fn under_grid_engine_a_job_gets_a_healthy_free_card_by_rocms_name_for_it() {
    for (model, name) in [(Model::Mi300x, "GPU-0a5c00000000be63"), (Model::Partitioned, "0")] {
        let node = cell();
        let tree = Tree::create(&node.folder, model, &SHUFFLED[..2]);
        tree.set_bad_pages(1, "RP");
        let one_gpu = resource("gpu", "1", 1);
        let task = task(
            &node,
            "1.1",
            xml(&format!("<JB_hard_resource_list>{one_gpu}</JB_hard_resource_list>")),
        );
        let simulate = format!("--simulate {}", node.folder.display());
        run(&mut task.command(&format!("prolog {simulate} --scheduler gridengine -- 1 0")))
            .exits(0);
        assert!(task.has_last_variable(&format!("ROCR_VISIBLE_DEVICES={name}")));
    }
}
