//! Downloads a project's logs.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use http_body_util::BodyExt;
use tokio::time::timeout;

use super::request::ApiRequest;
use super::{Team, TeamError};

impl Team {
    /// `since` is a day, like 2026-12-01. `path` is that of `file`.
    pub fn export(self: &Arc<Self>, since: Option<&str>, mut file: File, path: &Path) -> Result<(), TeamError> {
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(since.map(|day| ("since", day))).finish();
        let (call, path) = (ApiRequest::get(&self.in_project(&format!("records?{query}"))), path.to_owned());
        self.block_on(async move |team| {
            let (bearer, silent) = (team.bearer().await?, |_| team.too_slow(&call));
            let mut body = timeout(call.timeout, team.open(Some(&bearer), &call)).await.map_err(silent)??;
            while let Some(frame) = timeout(call.timeout, body.frame()).await.map_err(silent)? {
                let data =
                    frame.map_err(|cause| team.unreachable(&net::describe(&cause)))?.into_data().unwrap_or_default();
                file.write_all(&data).map_err(|cause| TeamError::Write { path: path.clone(), cause })?;
            }
            Ok(())
        })
    }
}
