name: Stockade execute
description: Carries out a proposal of an earlier job, once a reviewer has approved this job's environment.

inputs:
  proposal:
    description: The output of that name of the agent's job.
    required: true
  environment:
    description: This job's environment. Those who approved it are recorded as the proposal's reviewers.
    required: true
  profile:
    description: Built-in profiles and files, with commas between them. A file is read from the trusted ref.
  trusted-ref:
    description: The branch, tag or commit that gives the profile. By default, the default branch.
  artifact:
    description: The name of the artifact that holds the agent's log and proposals.
    default: stockade
  source:
    description: The URL of the folder that holds the release. By default, that of this action's version.
  sha256:
    description: The checksum of the release's tarball.

runs:
  using: composite
  steps:
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/../install"'
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        SOURCE: ${{ inputs.source }}
        SHA256: ${{ inputs.sha256 }}
    - uses: actions/download-artifact@v5
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/stockade-proposals
    - shell: bash
      run: exec "$GITHUB_ACTION_PATH/../approved" "$RUNNER_TEMP/stockade-proposals"
      env:
        STOCKADE_PROPOSAL: ${{ inputs.proposal }}
        STOCKADE_GATE: ${{ inputs.environment }}
        STOCKADE_PROFILE: ${{ inputs.profile }}
        STOCKADE_TRUSTED_REF: ${{ inputs.trusted-ref }}
        STOCKADE_DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        STOCKADE_TESTED_COMMIT: ${{ github.event.pull_request.head.sha }}
        STOCKADE_FORGE_TOKEN: ${{ github.token }}
    - if: always()
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}-executed-${{ github.run_attempt }}-${{ strategy.job-index }}
        path: ${{ runner.temp }}/stockade/artifacts
