// The built-in rules. When several refuse an action, the first is the one reported.

@id("name-mismatch")
@why("The name that was dialled, the TLS server name and the Host header must agree.")
forbid (principal, action, resource)
when { context has network && context.network.finding == "name-mismatch" };

@id("malformed-request")
@why("The gate passes on only what it and the server would read the same way.")
forbid (principal, action, resource)
when { context has network && context.network.finding == "malformed-request" };

@id("too-large")
@why("The gate must read this request's body whole, and it is past the limit for that.")
forbid (principal, action, resource)
when { context has network && context.network.finding == "too-large" };

@id("unlisted-host")
@why("The profile does not list this host and port.")
forbid (principal, action, resource)
when { context has network && context.network.access == "none" };

@id("private-address")
@why("A name may lead to a private, loopback or link-local address only if the profile gives that address.")
forbid (principal, action, resource)
when { context has network && context.network.finding == "private-address" };

@id("not-http")
@why("This host is inspected, and the connection does not speak HTTP.")
forbid (principal, action, resource)
when { context has network && context.network.finding == "not-http" };

@id("no-route")
@why("This host has routes, and none of them matches.")
forbid (principal, action, resource)
when { context has network && !context.network.routed };

@id("read-only-host")
@why("The profile lets this session only read from this host.")
forbid (principal, action, resource)
when { context has network && context.network.access == "read" && action != Action::"read" };

@id("credential-needs-tls")
@why("This host has a credential, and credentials travel only over TLS.")
forbid (principal, action, resource)
when { context has network && context.network.credential != "" && !context.network.tls };

@id("foreign-credential")
@why("This host gets the session's credential and no other, so that data cannot leave through another account.")
forbid (principal, action, resource)
when { context has network && context.network.finding == "foreign-credential" };

@id("read-secret")
@why("This call would hand the session a secret, such as a further credential.")
forbid (principal, action == Action::"read", resource)
when { resource.kind == "secret" };

@id("write-secret")
@why("No session may change a secret.")
forbid (principal, action, resource)
when { resource.kind == "secret" && action != Action::"read" };

@id("irreversible-in-production")
@why("Nothing irreversible may be done in production.")
forbid (principal, action, resource)
when { resource.environment == "production" && !resource.reversible };

@id("deploy")
@why("A deploy needs a person's approval.")
@review
forbid (principal, action == Action::"deploy", resource);

@id("change-controls")
@why("A change to permissions, or to the settings of CI or of a deployment, needs a person's approval.")
@review
forbid (principal, action, resource)
when { ["iam_policy", "ci_config"].contains(resource.kind) && action != Action::"read" };

@id("granted-host")
@why("The profile grants this host.")
permit (principal, action, resource)
when { context has network && context.network.access != "none" && context.network.finding == "" };
