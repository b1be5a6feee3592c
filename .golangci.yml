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
    # Imports run down: cmd, fs, formats, then mmapio and convert.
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
