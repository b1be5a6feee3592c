version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usetesting
  settings:
    # Imports run down the table in docs/architecture.md.
    depguard:
      rules:
        below-cmd:
          files: ["${config-path}/fs/**", "${config-path}/formats/**", "${config-path}/mmapio/**", "${config-path}/convert/**", "${config-path}/internal/**"]
          deny:
            - { pkg: ztfs$, desc: the root package is above this one }
            - { pkg: ztfs/cmd, desc: cmd is above this package }
            - { pkg: ztfs/integration, desc: integration is above this package }
        below-fs:
          files: ["${config-path}/formats/**", "${config-path}/mmapio/**", "${config-path}/convert/**", "${config-path}/internal/**"]
          deny:
            - { pkg: ztfs/fs, desc: fs is above this package }
        below-values:
          files: ["${config-path}/formats/**", "!${config-path}/formats/values/**"]
          deny:
            - { pkg: ztfs/formats/values, desc: values is above this package }
        below-steps:
          files: ["${config-path}/formats/*.go", "${config-path}/formats/internal/**", "${config-path}/formats/model/**"]
          deny:
            - { pkg: ztfs/formats/step, desc: steps are above this package }
        below-the-table-of-formats:
          files: ["${config-path}/formats/internal/**", "${config-path}/formats/model/**"]
          deny:
            - { pkg: ztfs/formats$, desc: the table of formats is above this package }
        model-knows-no-format:
          files: ["${config-path}/formats/model/**"]
          deny:
            - { pkg: ztfs/formats/internal, desc: formats are above the model }
        internal-is-lowest:
          files: ["${config-path}/internal/**", "!${config-path}/internal/*test/**"]
          deny:
            - { pkg: ztfs/formats, desc: formats is above this package }
            - { pkg: ztfs/mmapio, desc: mmapio is above this package }
            - { pkg: ztfs/convert, desc: convert is above this package }
        bottom:
          files: ["${config-path}/mmapio/**", "${config-path}/convert/**"]
          deny:
            - { pkg: ztfs/formats, desc: formats is above this package }
        bytes-know-no-types:
          files: ["${config-path}/mmapio/**"]
          deny:
            - { pkg: ztfs/convert, desc: mmapio knows bytes alone }
        kernels-do-no-io:
          files: ["${config-path}/convert/**"]
          deny:
            - { pkg: ztfs/mmapio, desc: convert works on slices }
        one-fuse-layer:
          files: ["!${config-path}/fs/internal/fusefs/**", "!${config-path}/integration/bench/**"]
          deny:
            - { pkg: github.com/hanwen/go-fuse, desc: only fusefs speaks FUSE }
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - ztfs
