// The built-in rules. When several refuse an action, the first is the one reported.

@id("name-mismatch")
@why("The name that was dialled, the TLS server name and the Host header must agree.")
forbid (principal, action, resource)
when { context has network && context.network.finding == "name-mismatch" };

@id("malformed-request")
@why("The gate passes on only what it and the server would read the same way.")
forbid (principal, action, resource)
when {
  (context has network && context.network.finding == "malformed-request") ||
  (context has operation && context.operation.finding == "malformed-request")
};

@id("too-large")
@why("The gate must read this request's body whole, and it is past the limit for that.")
forbid (principal, action, resource)
when { context has network && context.network.finding == "too-large" };

@id("over-budget")
@why("The session has reached its budget for this host.")
forbid (principal, action, resource)
when { context has network && context.network.finding == "over-budget" };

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

@id("unlisted-repository")
@why("The session may change only the repositories that the profile lists, or else the workspace's remotes.")
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "unlisted-repository" };

@id("unlisted-namespace")
@why("The session may change only the namespaces that the profile lists.")
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "unlisted-namespace" };

@id("protected-branch")
@why("The profile protects this branch.")
forbid (principal, action, resource)
when {
  (context has watch && context.watch.finding == "protected-branch") ||
  (context has operation && context.operation.finding == "protected-branch")
};

@id("unlisted-branch")
@why("The profile names the branches that may be pushed, and this is not one.")
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "unlisted-branch" };

@id("force-push")
@why("This is not proved to keep every commit that the branch has now.")
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "force-push" };

@id("pushed-secret")
@why("This would put a secret file in a repository.")
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "pushed-secret" };

@id("unread-statement")
@why("The gate passes on only a statement or a command whose effect it can tell.")
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "unread-statement" };

@id("read-secret")
@why("This would hand the session a secret.")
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

@id("delete-data")
@why("Stored data may be deleted only in test, or in local and staging if it is a table, a key or an object that this session is proved to have made.")
forbid (principal, action == Action::"delete", resource)
when { ["data", "database"].contains(resource.kind) }
unless { resource.environment == "test" || (resource.own && ["local", "staging"].contains(resource.environment)) };

@id("sealed-file")
@why("The host obeys this file unasked, so no session may change it.")
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "sealed-file" };

@id("not-saved")
@why("A file is changed only once it is saved for undo.")
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "not-saved" };

@id("denied-command")
@why("The profile denies this command.")
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "denied-command" };

@id("hidden-worktree")
@why("This worktree would lie in a folder that only the session has, so the user would never see its files.")
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "hidden-worktree" };

@id("container-limit")
@why("A container may do no more than the session, and the session may touch only its own.")
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "container-limit" };

@id("unlisted-image")
@why("The profile does not list this image.")
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "unlisted-image" };

@id("unsignable")
@why("The user's key signs only a commit or a tag of the user's own identity.")
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "unsignable" };

@id("unasked-paste")
@why("The clipboard gives only an image, and only just after the user has pressed the paste key.")
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "unasked-paste" };

@id("editor-limit")
@why("The editor only shows, and tells of, the files of the workspace that the session can read.")
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "editor-limit" };

@id("deploy")
@why("A deploy needs a person's approval.")
@review
forbid (principal, action == Action::"deploy", resource);

@id("change-controls")
@why("A change to permissions, or to the settings of CI or of a deployment, needs a person's approval.")
@review
forbid (principal, action, resource)
when { ["iam_policy", "ci_config"].contains(resource.kind) && action != Action::"read" }
// A test suite turns triggers and foreign keys off to load its fixtures.
unless {
  resource.environment == "test" && context has operation && context.operation.protocol == "postgres" &&
  ["DISABLE TRIGGER", "SET"].contains(context.operation.name)
};

@id("delete-ref")
@why("To delete a remote branch or tag needs a person's approval.")
@review
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "delete-ref" };

@id("move-tag")
@why("To move a published tag needs a person's approval.")
@review
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "move-tag" };

@id("ambiguous-ref")
@why("Git could take this name for a protected branch, for HEAD or for a commit, and so check out other code.")
@review
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "ambiguous-ref" };

@id("unknown-write")
@why("The gate does not know what this would change.")
@review
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "unknown-write" };

@id("changed-tool")
@why("This tool's definition is not the one that was registered.")
@review
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "changed-tool" };

@id("unknown-tool")
@why("The profile gives this tool no tier.")
@review
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "unknown-tool" };

@id("risky-tool")
@why("What this tool does is hard to undo.")
@review
forbid (principal, action, resource)
when { context has operation && context.operation.finding == "risky-tool" };

@id("lost-work")
@why("This would destroy work that git cannot restore, and that this session did not make.")
@review
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "lost-work" };

@id("published-commits")
@why("This would rewrite commits that a remote already has.")
@review
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "published-commits" };

@id("downgrade")
@why("This would put an older version of a package in place of the one in use.")
@review
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "downgrade" };

@id("reviewed-command")
@why("The profile asks about this command.")
@review
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "reviewed-command" };

@id("delete-volume")
@why("The session has the engine's own socket, so this can delete the data of any of the user's containers.")
@review
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "delete-volume" };

@id("open-link")
@why("A link opens in the user's own browser, with their logins, so it needs their consent.")
@review
forbid (principal, action, resource)
when { context has watch && context.watch.finding == "open-link" };

@id("in-session")
@why("The walls confine it.")
permit (principal, action, resource)
when { context has watch };

@id("granted-host")
@why("The profile grants this host.")
permit (principal, action, resource)
when { context has network && context.network.access != "none" && context.network.finding == "" };
