//! Changes what a running session may reach.

use std::ffi::OsString;

use crate::control::{ControlError, ErrorCode, GrantRequest};

pub struct LiveGrants;

impl LiveGrants {
    /// Returns notes for the user.
    pub fn allow(&self, _: &GrantRequest) -> Result<Vec<String>, ControlError> {
        Err(ErrorCode::Unsupported.because("this session's grants cannot change\nGive the flag at its start."))
    }

    pub fn revoke(&self, request: &GrantRequest) -> Result<Vec<String>, ControlError> {
        self.allow(request)
    }

    /// The variables that grants have added since the start.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        Vec::new()
    }
}
