#!/bin/bash
# Shows that the model test can fail: it breaks a copy of the core in one way after another, and
# the test must catch each.
set -euo pipefail
cd "$(dirname "$0")/.."
copy=$PWD/target/mutants/source
export CARGO_TARGET_DIR=$PWD/target/mutants

# mutant WHAT FILE SOUND_TEXT BROKEN_TEXT
mutant() {
    local file=$copy/$2 sound log=$CARGO_TARGET_DIR/log
    sound=$(cat "$file")
    [[ $sound == *"$3"* ]] || { echo "$2 no longer has: $3" >&2 && exit 1; }
    echo "${sound/"$3"/"$4"}" >"$file"
    cargo test --locked --manifest-path "$copy/Cargo.toml" --lib testing::model::no_job >"$log" 2>&1 || true
    echo "$sound" >"$file"
    grep -q 'To repeat it' "$log" || { tail -20 "$log" && echo "NOT CAUGHT: $1" && exit 1; } >&2
    echo "caught at $(grep -o 'MODEL_SEED=[0-9]*' "$log"): $1"
}

rm -rf "$copy"
mkdir -p "$copy"
cp -r Cargo.toml Cargo.lock build.rs benches docs examples hooks packaging src templates tests "$copy"

mutant "a newcomer takes what it finds for the baseline" src/node/transaction.rs \
    'baseline.clone().or(&locked.before.settings)' 'locked.before.settings.clone().or(baseline)'
mutant "GPUs change before their records are written" src/node/hold.rs \
    'self.write_ahead(&mut gpus, &hold)?;' ''
mutant "a late epilog releases whoever holds the GPU" src/node/release.rs \
    'job.scheduler == scheduler && job.id == *id' 'job.scheduler == scheduler'
mutant "a record is dropped though its restore failed" src/node/release.rs \
    'let stored = if is_restored {' 'let stored = if true {'
mutant "a record outlives a reboot" src/node/spool/record.rs \
    'self.boot_id != boot_id' 'boot_id.is_empty()'
mutant "a job lowers the cap of one that shares its GPU" src/node/spool/power.rs \
    'wanted.max()' 'wanted.min()'
mutant "a job lifts the ceiling of one that shares its GPU" src/node/spool/power.rs \
    'holders.iter().flat_map(|holder| holder.ceilings())' \
    'holders.last().into_iter().flat_map(|holder| holder.ceilings())'
mutant "a pin takes effect under a job" src/node/spool/record.rs \
    'holder.wants.settings.mode.or(present)' 'holder.wants.settings.mode'
mutant "a late prolog takes the GPU from a newer job" src/node/spool/record.rs \
    'newcomer.displaces(holder) && newcomer.run.started_before(&holder.run)' 'false'
mutant "the epilog of an earlier run releases a later run" src/node/release.rs \
    'job.run.is_before(&holder.run) &&' 'false &&'
mutant "doubt fails the hook" src/commands/hook/doubt.rs \
    'Event::Doubt(Message::new(cause))' 'Event::fault(cause)'
mutant "a fault is not told to the scheduler" src/node/outcome.rs \
    'Outcome::Fault if strictness.forgives_faults => ' 'Outcome::Fault => '
mutant "a MIG job that runs is left off the spool" src/commands/hook/prolog/mod.rs \
    'report.decide().effect == Outcome::Done)' 'report.decide().effect != Outcome::Done)'
mutant "a late prolog takes an instance from a newer job" src/node/mig.rs \
    '&& own.displaces(holder) {' '{ self.drop_mig_job(&other, None); false } else if false {'
mutant "an Xid is forgotten when the log wraps" src/node/health/kernel_log.rs \
    '(!self.dry_run).then(' '(self.dry_run).then('
mutant "a card's faults are forgotten at a reboot" src/node/health/story_file.rs \
    'self.state_dir.join(NAME)' 'self.spool.folder.join(NAME)'
mutant "a user's Xid fails a card" src/node/health/xid.rs \
    'FATAL.contains(&number) ||' 'FATAL.contains(&number) || number == 31 ||'
