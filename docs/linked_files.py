"""An MkDocs hook: a file outside docs/ that a page links to becomes a page of the site.

So the same relative links work in the repository and on the site, and a link to a missing file still fails the build.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
PREFIX = "repository/"
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def on_files(files, config):
    pages = list(files.documentation_pages())
    for page in pages:
        for link in RELATIVE_LINK.findall(page.content_string):
            path = _repository_path(page, link)
            if (ROOT / path).is_file() and (uri := _site_path(path)) not in files.src_uris:
                added = File.generated(config, uri, content=_as_markdown(path), inclusion=InclusionLevel.NOT_IN_NAV)
                files.append(added)
                pages.append(added)


def on_page_markdown(markdown, page, config, files):
    def link_on_site(link):
        target = _site_path(_repository_path(page.file, link[0]))
        return posixpath.relpath(target, posixpath.dirname(page.file.src_uri) or ".")

    return RELATIVE_LINK.sub(link_on_site, markdown)


def _repository_path(page, link):
    source = page.src_uri.removeprefix(PREFIX) if page.src_uri.startswith(PREFIX) else f"docs/{page.src_uri}"
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), link))


def _site_path(path):
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return f"{PREFIX}{path.removesuffix('.md')}.md"


def _as_markdown(path):
    file = ROOT / path
    if file.suffix == ".md":
        return file.read_text()
    return f"# {path}\n\n````{file.suffix.lstrip('.')}\n{file.read_text()}````\n"
