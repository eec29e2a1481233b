//! Adapts a plan to a container, whose image brings the system's folders and the home.

use std::path::{Path, PathBuf};

use runtime::{Access, Content, Mount};

use super::Container;
use crate::plan::generated::{AUTHORITIES, FOLDER};
use crate::plan::{Draft, PLACEHOLDER_TARGET, PlanInputs, system};

/// For an image whose user has none.
pub const SPARE_HOME: &str = "/home/stockade";

pub(super) fn adapt(inputs: &PlanInputs<'_>, container: &Container, Draft { view, environment, .. }: &mut Draft) {
    let PlanInputs { context, loaded, authorities, .. } = inputs;
    let identity = &container.identity;
    let home = identity.home.clone().unwrap_or_else(|| PathBuf::from(SPARE_HOME));
    let stays_the_images = |at: &Path| match at.to_str().unwrap_or_default() {
        "/etc/passwd" | "/etc/group" => !identity.is_foreign,
        "/etc/hostname" | "/etc/nsswitch.conf" => true,
        other => other.starts_with("/etc/chromium/") && !loaded.profile.has_network(),
    };
    let adapt = |Mount { at, content }| match content {
        Content::Link(target) if target == Path::new(PLACEHOLDER_TARGET) => {
            Some(Mount { at, content: Content::File(Vec::new()) })
        }
        Content::Link(ref target) if target.starts_with(format!("{FOLDER}/provided")) => {
            Some(Mount { at: home.join(at.strip_prefix(&context.home).ok()?), content })
        }
        Content::Link(target) => {
            let is_bundle =
                target == Path::new(AUTHORITIES) && at.ends_with("ca-certificates.crt") && loaded.profile.has_network();
            is_bundle.then(|| Mount { at, content: Content::File(authorities.clone().into()) })
        }
        Content::File(_) if stays_the_images(&at) => None,
        content => Some(Mount { at, content }),
    };
    view.0 = std::mem::take(&mut view.0).into_iter().filter_map(adapt).collect();
    view.0.extend(inputs.links_to_grants(&home, view));

    let own_home = match identity.home {
        Some(_) => Content::Image(Access::Write),
        None => Content::Host { source: container.spare_home(), access: Access::Write, owner: runtime::Owner::Session },
    };
    let writable = system::DEVICES.iter().map(PathBuf::from).chain(container.image.volumes().cloned());
    let of_image = [("/".into(), Access::Read)].into_iter().chain(writable.map(|at| (at, Access::Write)));
    let of_image = of_image.map(|(at, access)| Mount { at, content: Content::Image(access) });
    view.0.splice(..0, of_image.chain([Mount { at: home.clone(), content: own_home }]));
    if !loaded.profile.env.set.keys().any(|name| name.as_str() == "HOME") {
        environment.insert("HOME".into(), home.into());
    }
}
