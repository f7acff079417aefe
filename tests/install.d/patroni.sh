# Patroni and etcd, from Debian, for a real switchover.

find_patroni() {
	local bin=$store/debian-patroni/bin
	"$bin/patroni" --version >/dev/null 2>&1 && "$bin/etcd" --version >/dev/null 2>&1 && servable "$bin" &&
		link "$bin/patroni" bin/patroni && link "$bin/etcd" bin/etcd
}

# located PREFIX PATH prints where a file is: unpacked, or already part of the system.
located() { if [ -e "$1/root$2" ]; then echo "$1/root$2"; else echo "$2"; fi; }

unpack_patroni() {
	local prefix=$store/debian-patroni
	from_debian patroni python3-etcd etcd-server || return
	launcher "$prefix" etcd "exec $(quote "$(located "$prefix" /usr/bin/etcd)")" &&
		launcher "$prefix" patroni "PYTHONPATH=$(quote "$prefix/root/usr/lib/python3/dist-packages") exec $(quote "$(located "$prefix" /usr/bin/python3)") $(quote "$prefix/root/usr/bin/patroni")"
}

install_patroni() { advice="The tests of a switchover need Debian or Ubuntu." provide patroni unpack_patroni; }
