name: Stockade
description: Runs a coding agent in a sandbox, with the job's identity brokered and risky calls held for review.

inputs:
  run:
    description: The command, for sh.
    required: true
  isolation:
    description: With `landlock`, the weaker mode for a job that runs in a container.
  image:
    description: An image that the job has pulled or built, to run the command in.
  profile:
    description: Built-in profiles and files, with commas between them. A file is read from the trusted ref.
  trusted-ref:
    description: The branch, tag or commit that gives the profile. By default, the default branch.
  on-guarded-edit:
    description: With `fail`, the job fails if the command has edited a guarded file. The edit is in the artifact either way.
    default: keep
  artifact:
    description: The name of the artifact that holds the agent's log and proposals.
    default: stockade
  source:
    description: The URL of the folder that holds the release. By default, that of this action's version.
  sha256:
    description: The checksum of the release's tarball.

outputs:
  status:
    description: The command's exit status.
    value: ${{ steps.agent.outputs.status }}
  proposal:
    description: The first pending proposal that a later job can carry out, or nothing.
    value: ${{ steps.agent.outputs.proposal }}
  proposals:
    description: All of those, as a JSON list for a matrix.
    value: ${{ steps.agent.outputs.proposals }}
  guarded-edit:
    description: Whether the artifact has an edit of guarded files, as guarded.patch.
    value: ${{ steps.agent.outputs.guarded-edit }}
  log-key:
    description: The public key that `stockade verify` needs for the log.
    value: ${{ steps.agent.outputs.log-key }}

runs:
  using: composite
  steps:
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/runners/install"'
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        SOURCE: ${{ inputs.source }}
        SHA256: ${{ inputs.sha256 }}
    - id: agent
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/runners/agent"
      env:
        STOCKADE_RUN: ${{ inputs.run }}
        STOCKADE_ISOLATION: ${{ inputs.isolation }}
        STOCKADE_ON_GUARDED_EDIT: ${{ inputs.on-guarded-edit }}
        STOCKADE_IMAGE: ${{ inputs.image }}
        STOCKADE_PROFILE: ${{ inputs.profile }}
        STOCKADE_TRUSTED_REF: ${{ inputs.trusted-ref }}
        STOCKADE_DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        STOCKADE_TESTED_COMMIT: ${{ github.event.pull_request.head.sha }}
        STOCKADE_FORGE_TOKEN: ${{ github.token }}
    - if: always()
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/stockade/artifacts
        overwrite: true
