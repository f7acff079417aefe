# Postgres 17 or later, for failover slots and for reading from a standby.

find_recent_postgres() {
	local bin
	for bin in "$(readlink "$tools/postgres")" /usr/lib/postgresql/*/bin "$store/conda-postgresql-$postgres_version/bin"; do
		if "$bin/postgres" --version 2>/dev/null | grep -qE ' (1[7-9]|[2-9][0-9])[.a-z]' && servable "$bin"; then
			link "$bin" recent-postgres
			return
		fi
	done
	return 1
}

install_recent_postgres() {
	advice="Some tests of failover need micromamba, or Postgres 17 or later." provide recent_postgres "from_conda postgresql $postgres_version"
}
