#!/bin/bash
# One node with AMD's cards and no scheduler. It is used as sandbox.sh says, and DIR/amd has the cards.
set -eu
DIR=$1
shift
VARIABLES=()
# shellcheck source=tests/cluster/sandbox.sh
. "$(dirname "$0")/sandbox.sh"

start_daemons() {
    mount_amd_cards
}

dispatch "$@"
