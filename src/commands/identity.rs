//! `stockade identity`: init, export, rotate, token.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use broker::Issuer;
use clap::Subcommand;
use profiles::{Credential, Flags, ServiceUrl};
use secrecy::ExposeSecret;

use super::ProfileChoice;
use crate::context::Context;
use crate::output::{plain, print};

#[derive(Subcommand)]
pub enum Arguments {
    /// Make the signing key
    Init {
        /// Where the exported files will be served: https, or http on loopback
        #[arg(long, value_name = "URL")]
        issuer: ServiceUrl,
    },
    /// Write the discovery document and the key set, for any static web host
    Export {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Sign with a new key, and keep the old one in the key set
    Rotate,
    /// Print a token such as a session in this workspace would use. It lasts five minutes
    Token {
        #[command(flatten)]
        profile: ProfileChoice,
        /// By default that of the profile's first AWS credential, or sts.amazonaws.com
        #[arg(long)]
        audience: Option<String>,
    },
}

pub fn run(arguments: Arguments) -> Result<()> {
    let context = Context::current()?;
    let path = context.state.identity();
    let publish = |issuer: &Issuer| format!("run `stockade identity export DIR`, and serve DIR at {}", issuer.url());
    let message = match arguments {
        Arguments::Init { issuer } => {
            context.state.create(&context.state.root)?;
            format!("Made a signing key. Next, {}", publish(&Issuer::create(&path, &issuer)?))
        }
        Arguments::Export { folder } => {
            let issuer = Issuer::open(&path)?;
            export(&folder.join(Issuer::DISCOVERY), &issuer.discovery())?;
            export(&folder.join(Issuer::KEY_SET), &issuer.key_set()?)?;
            format!("Wrote the public files. Serve {} at {}", folder.display(), issuer.url())
        }
        Arguments::Rotate => {
            let mut issuer = Issuer::open(&path)?;
            issuer.rotate()?;
            format!("Tokens are now signed with a new key. So that they are accepted, {}", publish(&issuer))
        }
        Arguments::Token { profile, audience } => {
            let loaded = context.load(&profile.profiles, &Flags::default())?;
            let of_profile = loaded.profile.credentials.values().find_map(|credential| match credential {
                Credential::Aws(aws) => Some(aws.audience()),
                Credential::Static(_) => None,
            });
            let audience = audience.as_deref().or(of_profile).unwrap_or("sts.amazonaws.com");
            Issuer::open(&path)?.token(&context.actor(&loaded)?, audience)?.expose_secret().to_owned()
        }
    };
    Ok(print(plain(&message))?)
}

fn export(path: &Path, document: &serde_json::Value) -> Result<()> {
    let written =
        fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs::write(path, format!("{document:#}\n")));
    written.map_err(|cause| anyhow!("cannot write {}: {cause}\nName a folder that you can write.", path.display()))
}
