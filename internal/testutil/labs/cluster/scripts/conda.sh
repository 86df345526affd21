#!/bin/bash
# conda.sh DIR PACKAGE...: install conda-forge packages in DIR/env.
set -euo pipefail
micromamba create -y -q -p "$1/env" -c conda-forge --override-channels "${@:2}"
