use indicatif::DecimalBytes;
use kerf_protocol::Result;
use kerf_protocol::health::{Census, DatanodeHealth, Health};
use serde_json::{Value, json};

use crate::terminal::{emit_line, printable};

fn state(datanode: &DatanodeHealth) -> &'static str {
    match (datanode.is_draining, datanode.is_live) {
        (true, true) if datanode.replicas > 0 => "draining",
        (true, _) => "decommissioned",
        (false, true) => "live",
        (false, false) => "dead",
    }
}

pub fn show(health: &Health, as_json: bool) -> Result<()> {
    let Health {
        leader,
        namenodes,
        datanodes,
        census: Census { blocks, under_replicated, missing },
        chores,
    } = health;
    let namenode = |id: &u64| format!("namenode-{id}");
    if as_json {
        let datanodes = datanodes.iter().map(|datanode @ DatanodeHealth { node, site, replicas, .. }| {
            json!({
                "name": format!("datanode-{node}"), "state": state(datanode), "rack": site.rack, "replicas": replicas,
                "used_bytes": site.used_bytes, "free_bytes": site.free_bytes, "failed_disks": site.failed_disks,
            })
        });
        return emit_line(json!({
            "leader": namenode(leader), "namenodes": namenodes.iter().map(namenode).collect::<Value>(),
            "datanodes": datanodes.collect::<Value>(),
            "blocks": blocks, "under_replicated": under_replicated, "missing": missing, "repairs": chores,
        }));
    }
    for id in namenodes {
        emit_line(format!(
            "{:<12} {}",
            namenode(id),
            if id == leader { "leader" } else { "voter" }
        ))?;
    }
    for datanode @ DatanodeHealth { node, site, replicas, .. } in datanodes {
        let (name, rack) = (format!("datanode-{node}"), printable(&site.rack));
        let (used, free) = (DecimalBytes(site.used_bytes), DecimalBytes(site.free_bytes));
        let disks = if site.failed_disks > 0 {
            format!(", {} FAILED disk(s)", site.failed_disks)
        } else {
            String::new()
        };
        emit_line(format!(
            "{name:<12} {:<14} rack {rack}, {replicas} replica(s), {used} used, {free} free{disks}",
            state(datanode)
        ))?;
    }
    emit_line(format!(
        "{blocks} block(s): {missing} missing, {under_replicated} under-replicated, {chores} under repair"
    ))
}
