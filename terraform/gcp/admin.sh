# Runs a command of the admin function at $URL, as gcloud's account. It keeps trying, since new roles take minutes to work.
set -u
command=$1
deadline=$(($(date +%s) + ${ADMIN_TIMEOUT_SECONDS:-420}))

while :; do
	# A person's account takes no audience, and a service account needs one.
	token=$(gcloud auth print-identity-token --audiences="$URL" 2>/dev/null || gcloud auth print-identity-token) || break
	# The header comes on standard input, to stay out of the list of processes.
	answer=$(printf 'Authorization: Bearer %s\n' "$token" | curl --silent --show-error --header @- --header 'Content-Type: application/json' \
		--max-time 1200 --write-out ' %{http_code}' --data "{\"command\": \"$command\"}" "$URL")
	echo "$answer"
	case ${answer##* } in
	200) exit 0 ;;
	400) break ;; # a wrong setting
	esac
	[ "$(date +%s)" -lt "$deadline" ] || break
	sleep "${ADMIN_PAUSE_SECONDS:-15}"
done

echo "rowferry's $command failed. Fix the cause above, and run Terraform again." >&2
[ "$command" != teardown ] || echo "Until then the database keeps its log for this pipeline, which can fill its disk." >&2
exit 1
