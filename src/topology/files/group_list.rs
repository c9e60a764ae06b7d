//! The old form. Its lab variant gives each device a rank; its cloud variant lists pods of devices.

use super::devices::{self, Device, MAX_DEVICE_ID, SERVER_ID_BYTES};
use super::node::{ANY_LENGTH, ANY_U32, NOT_EMPTY, Node, check_unique_ids};
use super::{Network, Result};
use crate::topology::Placement;

const MAX_CLOUD_DEVICE_ID: u32 = 7;

pub fn read(root: &Node) -> Result<(Placement, Network)> {
    let is_lab = root.has("deploy_mode");
    if is_lab {
        root.field("para_plane_nic_location")?.word(&["device"])?;
    }
    let list = root.field("group_list")?;
    let groups = list.list(NOT_EMPTY)?;
    let (mut devices, mut group_names, mut pod_names) = (Vec::new(), Vec::new(), Vec::new());
    for group in &groups {
        group_names.push(group.id("group_name", ANY_LENGTH)?);
        let instances = group.field("instance_list")?.list(NOT_EMPTY)?;
        let earlier = devices.len();
        for instance in &instances {
            let (server_id, _) = instance.id("server_id", SERVER_ID_BYTES)?;
            let entries = instance.field("devices")?;
            if is_lab {
                let entry = entries.list(1..=1)?.remove(0);
                let mut device = Device::read(entry, server_id, MAX_DEVICE_ID)?;
                device.read_rank(instance.field("rank_id")?)?;
                devices.push(device);
            } else {
                if instance.has("rank_id") && !instance.has("pod_name") {
                    let reason = "; a group_list with rank ids needs it";
                    return Err(root.missing("deploy_mode", reason));
                }
                pod_names.push(instance.id("pod_name", ANY_LENGTH)?);
                for entry in entries.list(NOT_EMPTY)? {
                    devices.push(Device::read(entry, server_id.clone(), MAX_CLOUD_DEVICE_ID)?);
                }
            }
        }
        check_counts(group, is_lab, instances.len(), devices.len() - earlier)?;
    }
    if is_lab || pod_names.len() > 1 {
        devices.iter_mut().try_for_each(Device::read_ips)?;
    }

    let count = root.field("group_count")?;
    count.check_count(groups.len(), "entries in group_list")?;
    check_unique_ids(&group_names, "as a group")?;
    check_unique_ids(&pod_names, "as a pod")?;
    if !is_lab {
        // Byte order, as the vendor has it: 10.0.0.10 comes before 10.0.0.9.
        devices.sort_by(|a, b| (&a.server_id, a.id).cmp(&(&b.server_id, b.id)));
        for (rank, device) in (0..).zip(&mut devices) {
            device.rank = rank;
        }
    }
    devices::check(&list, &mut devices)?;
    Ok(devices::finish(&devices))
}

fn check_counts(group: &Node, is_lab: bool, instances: usize, devices: usize) -> Result<()> {
    let count = group.field("instance_count")?;
    count.check_count(instances, "entries in instance_list")?;
    let count = group.field(if is_lab { "device_num" } else { "device_count" })?;
    count.check_count(devices, "devices in the group")?;
    if is_lab {
        let node = group.field("server_num")?;
        let servers = u64::from(node.integer(ANY_U32)?);
        if ![1, 2, 4, 8, 16]
            .iter()
            .any(|each| each * servers == devices as u64)
        {
            let what = format!(
                "a number that leaves each server 1, 2, 4, 8 or 16 of the {devices} devices"
            );
            return Err(node.expected(what));
        }
    }
    Ok(())
}
