#!/bin/sh
# two_hosts.sh LAYOUT COMMAND...: runs an Open MPI job on the hosts 10.0.1.1 and 10.0.1.2, which are
# network namespaces. Start it in network and UTS namespaces of its own. With `--agent` it stands for ssh.
# Any other command reaches the second host with `nsenter --target $FAR_HOST --net --uts`.
set -eu
if [ "$1" = --agent ]; then
    shift 2
    exec nsenter --target "$FAR_HOST" --net --uts sh -c "$*"
fi
layout=$1
shift

unshare --net --uts sleep 600 > /dev/null 2>&1 &
export FAR_HOST=$!
trap 'kill $FAR_HOST' EXIT
far() { nsenter --target "$FAR_HOST" --net --uts "$@"; }
for _ in $(seq 500); do
    [ "$(readlink "/proc/$FAR_HOST/ns/uts")" = "$(readlink /proc/self/ns/uts)" ] || break
    sleep 0.01
done

# on HOST NAME ADDRESS: brings an interface up.
on() {
    $1 ip address add "$3" dev "$2"
    $1 ip link set "$2" up
}
hostname near
far hostname far
for host in env far; do
    $host ip link set lo up
    if [ "$layout" = same-private-address ]; then
        $host ip link add pods type veth peer name pod
        $host ip link set pod up
        on $host pods 10.88.0.1/16
    fi
done
case $layout in
    only-br-ex) name=br-ex ;;
    *) name=eth0 ;;
esac
ip link add $name type veth peer name $name netns "$FAR_HOST"
on env $name 10.0.1.1/24
on far $name 10.0.1.2/24
for _ in $(seq 500); do
    ip link show $name | grep -q 'state UP' && far ip link show $name | grep -q 'state UP' && break
    sleep 0.01
done

agent="sh $(realpath "$0") --agent"
PRTE_MCA_plm_ssh_agent=$agent OMPI_MCA_plm_rsh_agent=$agent "$@"
