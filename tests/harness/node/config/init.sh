# The first process in the new namespaces. It prepares them, runs its arguments, and reaps orphaned processes
# meanwhile. When it ends, the kernel kills all that is left and frees every mount and link.
set -eu
umask 022
[ $$ = 1 ] || { echo "$0 must be the first process of new namespaces" >&2; exit 1; }

# The network has no link to the outside and no default route. Service addresses only need some route, because
# kube-proxy's rules rewrite them.
hostname node
ip link set lo up
ip link add node0 type bridge
ip address add 198.18.0.1/24 dev node0
ip link set node0 up
ip route add 198.19.0.0/16 dev node0

# Without --no-mtab, mount makes a folder in the /run of the machine.
for folder in /run /var/lib /var/log; do
  mount --no-mtab -t tmpfs -o mode=755 tmpfs "$folder"
done
cp -R "$(dirname "$0")" /run/node
mkdir -m 1777 /run/tmp
export TMPDIR=/run/tmp

# Cgroups and kernel values belong to the whole machine, so they become read-only. Those under /proc/sys/net belong
# to the network namespace, and stay writable for kube-proxy and the CNI plugins.
for point in $(findmnt --submounts --list --noheadings --output TARGET /sys); do
  mount -o remount,bind,ro "$point"
done
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys

# The kubelet refuses to start unless it reads these values.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done

mount --make-rshared /

SYNC_TEST_NODE_NETWORK=$(readlink /proc/self/ns/net)
export SYNC_TEST_NODE_NETWORK
# Some shells exec a script's last command, so `exit` follows it.
"$@"
exit
