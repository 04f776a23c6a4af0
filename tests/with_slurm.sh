#!/usr/bin/env bash
# Run a command beside a one-node Slurm with the partition `test`, in a network namespace that has only loopback.
# Needs root and Debian's slurm-wlm, munge and iproute2:   sudo tests/with_slurm.sh .venv/bin/pytest -m slurm
set -euo pipefail

if [ -z "${IN_OWN_NETWORK:-}" ]; then
  IN_OWN_NETWORK=1 exec unshare --net "$0" "$@"
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo ignores a host whose only address is 127.0.0.1

state=$(mktemp -d)
chmod 755 "$state"
trap 'scancel --me || true; kill $(jobs -p); wait; rm -rf "$state"' EXIT
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=srlib
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state
SlurmdSpoolDir=$state
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,bf_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=32000
PartitionName=test Nodes=localhost Default=YES State=UP
CONF

(umask 077 && head -c 1024 /dev/urandom >"$state/munge.key")
munged --foreground --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munged.pid" --seed-file="$state/munge.seed" 2>"$state/munged.log" &
sleep 1
slurmctld -D >"$state/slurmctld.log" 2>&1 &
slurmd -D -N localhost >"$state/slurmd.log" 2>&1 &
for _ in $(seq 30); do
  [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ] && break
  sleep 1
done
[ "$(sinfo --noheader --format=%t)" = idle ] || { tail "$state"/*.log >&2; exit 1; }
"$@"
