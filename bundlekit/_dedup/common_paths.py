"""Telling common code from an application's own by its path in the corpus, which a vendor cannot change."""

import re
from functools import lru_cache

from bundlekit._report.sections import Common

_ASSET_FOLDER = r"/(?:static(?:files|_src)?|public|assets|webapp|wwwroot|www|web)/(?:.*/)?"
_SOURCE = re.compile(r"\.(?:py|[cm]?[jt]sx?|vue|svelte|rb|php|java|kt|scala|go|rs|cs|swift|c|cc|cpp|h|exs?|dart)$")
_LIBRARIES = r"""jquery|bootstrap|popper|modernizr|lodash|underscore|backbone|moment|select2|selectize|d3|three|leaflet
    |tinymce|ckeditor\d?|codemirror|mathjax|font-?awesome|datatables|swagger-ui|pdfjs|normalize|html5shiv|polyfills?"""

# Each is searched in "/" + the path, in lower case. The first that fits applies.
_PATTERNS: dict[Common, str] = {
    "vendored": rf"""
        /(?:_?vendor(?:ed)?|(?:third|3rd)[-_]?party|node_modules|bower_components|jspm_packages|web_modules
           |(?:site|dist)-packages|\.yarn|godeps|webjars|carthage)/
        | {_ASSET_FOLDER}(?:vendors|libs?|plugins|rest_framework|admin/(?:css|js|img)|[a-z][\w.-]*-\d+\.\d[\w.]*)/
        | {_ASSET_FOLDER}(?:{_LIBRARIES})[\w.-]*/
        | /(?:jquery[\w.-]*|(?:{_LIBRARIES})(?:[.-](?:\d+|min|bundle|slim))+)\.(?:js|css)$
    """,
    "lock-file": r"/(?:package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|go\.sum|[^/]+\.lock)$",
    "generated": r"""
        /_*generated_*/ | [._-](?:generated|gen|g|pb|pb\.gw|pb2|pb2_grpc|designer)\.\w+$
        | /db/(?:\w*schema\.rb|structure\.sql)$ | /(?:mvnw|gradlew)(?:\.cmd|\.bat)?$
        | /\w+-wrapper\.jar$ | /_ide_helper\w*\.php$
    """,
    "ui-kit": r"""
        /components/(?:ui|ai-elements|magicui|shadcn(?:-ui)?|catalyst|tremor)/.*\.(?:[jt]sx?|vue|svelte)$
        | /use-?(?:toast|mobile)\.[jt]sx?$
    """,
    "migration": r"/(?:migrations|db/(?:\w*migrate|migration|changelog)|alembic/versions)/",
    "boilerplate": r"""
        /\.(?:git(?:hub|lab|ea)|circleci|husky|changeset|vscode|idea|devcontainer|storybook|mvn)/
        | /\.(?:agents?|claude|codex|cursor|gemini|windsurf)/(?:skills|rules|commands|agents)/
        | /(?:code[-_]of[-_]conduct|contributing|security|cla|agents|claude)\.(?:md|rst|txt)$
        | /bin/(?:rails|rake|bundle|setup|update|yarn|webpack[\w-]*|spring|rubocop|brakeman|rspec|dev)$
        | /public/(?:[45]\d\d[\w-]*\.html|index\.php)$ | /(?:spec|rails|test)_helper\.rb$ | /views/(?:devise|kaminari)/
        | /(?:manage|wsgi|asgi)\.py$ | /artisan$
        | /(?:server|bootstrap/app|app/(?:http|console)/kernel|tests/createsapplication|routes/(?:channels|console)
             |app/(?:http/(?:controllers|requests)/auth|actions/(?:fortify|jetstream)|providers)/\w+
             |tests/feature/auth/\w+|lang/[\w-]+/(?:auth|pagination|passwords|validation))\.php$
    """,
    "configuration": r"""
        \.(?:ya?ml|toml|ini|cfg|conf|properties|env|gradle|gradle\.kts)(?:\.(?:example|sample|dist))?$ | /\.[^/]+$
        | [./]conf(?:ig)?\.[cm]?[jt]s$ | /config/(?:.*/)?[^/]+\.(?:rb|php)$
        | /(?:package|composer|components|renovate|biome|turbo|[jt]sconfig[\w.-]*)\.json$
        | /(?:dockerfile[\w.-]*|makefile|gemfile|rakefile|pom\.xml|phpunit\.xml|go\.mod|requirements[\w-]*\.txt)$
    """,
    "data": r"\.(?:css|less|s[ac]ss)(?:\.\w+)?(?:\.map)?$",
    "asset": r"\.(?:svg|png|jpe?g|gif|webp|avif|ico|woff2?|[ot]tf|eot)$",
}


@lru_cache(4096)
def common_by_path(path: str) -> Common | None:
    """`path` starts at its repo's root. An ending such as `.txt` or `.json` says nothing: any text may be inside."""
    name = "/" + path.replace("\\", "/").lower()
    return next((kind for kind, pattern in _PATTERNS.items() if re.search(pattern, name, re.VERBOSE)), None)


def is_source_path(path: str) -> bool:
    return bool(_SOURCE.search(path))


def may_hold_libraries(path: str) -> bool:
    return bool(re.search(f"{_ASSET_FOLDER}|/(?:libs|deps|ext(?:ernal|ern)?|vendors)/", f"/{path}"))
