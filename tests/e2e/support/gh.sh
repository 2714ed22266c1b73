# shellcheck shell=sh
# Stands in for `gh pr list`, `create` and `edit`. Each pull request is a folder in marks/pulls.
set -eu
pulls=$LAB/marks/pulls
mkdir -p "$pulls"
[ "${GH_TOKEN:-}" ] || { echo 'To get started with GitHub CLI, please run:  gh auth login' >&2; exit 4; }
verb="$1 $2"
shift 2
draft=no
owner=team
for argument; do
  case $argument in
  --repo=github.com/team/shop | --repo=github.com/me/shop | --state=all | --json=url,state,headRefOid,isCrossRepository,headRepositoryOwner,body | --body-file=-) ;;
  [0-9]*) number=$argument ;;
  --head=*:*) [ "$verb" = "pr create" ] || { echo '[]' && exit; }; head=${argument#*:} owner=${argument#*=} owner=${owner%:*} ;;
  --head=*) head=${argument#*=} ;;
  --base=*) base=${argument#*=} ;;
  --title=*) title=${argument#*=} ;;
  --draft) draft=yes ;;
  *) echo "unknown flag: $argument" >&2 && exit 1 ;;
  esac
done
url=https://github.com/team/shop/pull
if [ "$verb" = "pr list" ]; then
  for pull in "$pulls"/*; do
    head_owner=$(cat "$pull/owner" 2>/dev/null || true)
    [ "$(cat "$pull/head" 2>/dev/null)" != "$head" ] ||
      node -p "JSON.stringify({url: '$url/${pull##*/}', state: 'OPEN', isCrossRepository: '$head_owner' != 'team', headRepositoryOwner: {login: '$head_owner'}, body: fs.readFileSync(0, 'utf8')})" <"$pull/body"
  done | paste -s -d , - | sed 's/.*/[&]/' | grep . || echo '[]'
  exit
elif [ "$verb" = "pr edit" ]; then
  cat >"$pulls.edited"
  exec mv "$pulls.edited" "$pulls/$number/body"
fi
git -C "$LAB/team/shop.git" rev-parse --quiet --verify "refs/heads/$base" >/dev/null || { echo "Base ref must be a branch" >&2; exit 1; }
git -C "$LAB/$owner/shop.git" rev-parse --quiet --verify "refs/heads/$head" >/dev/null || { echo "Head ref must be a branch" >&2; exit 1; }
new=$(mktemp -d)
number=$(($(find "$pulls" -name head | wc -l) + 1))
cat >"$new/body"
echo "$owner" >"$new/owner"
echo "$head" >"$new/head"
echo "draft=$draft base=$base $title" >"$new/title"
mv "$new" "$pulls/$number"
echo "$url/$number"
