"""What `requirements` stands for, given a tree. Nothing is installed here."""

import codecs
import textwrap

import pytest
from msgspec import structs

from support import Upstream
from upstreamer.base.errors import NoEnvironmentError
from upstreamer.git.repository import Repository
from upstreamer.validate.environments.discover import requirements_of
from upstreamer.validate.environments.interpreters import Interpreter
from upstreamer.validate.environments.profiles import shipped_profiles
from upstreamer.validate.environments.wanted import Source, name_of, wanted_for
from upstreamer.workspace.needs import Needs, as_reference

PYTHON = Interpreter("python", "3.10.4", "", "", "", (), {}, "torch.py", "2.13.0+cpu", False, ())
PYPROJECT = """
[project]
name = "Toy_Lib"
dependencies = ["numpy>=2", "torch>=2.6", "old; python_version < '3.11'", "new; python_version > '3.10'"]
[project.optional-dependencies]
test = ["pytest", "toy-lib[Data]", "mypy"]
data = ["pandas", "toy.lib[test]"]
dev = ["ipython"]
docs = ["sphinx"]
[dependency-groups]
testing = ["hypothesis", { include-group = "shared" }]
shared = ["psutil", { include-group = "testing" }]
"""  # noqa: E501


class Tree:
    def __init__(self, folder, files, links=None):
        self.upstream = Upstream(folder / "tree", files)
        for name, target in (links or {}).items():
            (self.upstream.path / name).symlink_to(target)
        self.upstream.commit({})
        self.repository = Repository(self.upstream.path / ".git")

    @property
    def entries(self):
        return requirements_of(self.repository, "main")

    def wanted(self, *entries, python=PYTHON, trees=("main",), name="toy"):
        needs = Needs(requirements=entries or tuple(self.entries))
        return wanted_for(needs, Source(self.repository, trees, [name]), python)

    def listed(self, *entries, **options):
        return sorted(self.wanted(*entries, **options).listed)


def test_a_pyproject_gives_its_dependencies_and_what_its_tests_need(tmp_path):
    tree = Tree(tmp_path, {"pyproject.toml": PYPROJECT, "docs/requirements.txt": "furo\n"})
    assert tree.entries == [".[test]", "pyproject.toml:testing"]
    assert tree.listed() == ["hypothesis", "numpy>=2", "old", "pandas", "psutil", "pytest"]
    assert tree.listed("pyproject.toml") == tree.listed(".") == ["numpy>=2", "old"]
    assert tree.listed("./pyproject.toml[dev, docs]") == ["ipython", "numpy>=2", "old"]
    assert tree.wanted().notes == ()
    assert ".[gone]" in tree.wanted(".[gone]").notes[0]


def test_lists_for_development_serve_only_where_there_is_none_for_tests(tmp_path):
    files = {
        "requirements.txt": "a",
        "requirements-dev.txt": "b\nblack",
        "requirements/gpu.txt": "c",
    }
    tree = Tree(tmp_path, files)
    assert (tree.entries, tree.listed()) == (
        ["requirements.txt", "requirements-dev.txt"],
        ["a", "b"],
    )
    tree.upstream.commit({"tests/requirements.txt": "d"})
    assert tree.listed() == ["a", "d"]


def test_a_tool_is_installed_if_the_library_itself_depends_on_it(tmp_path):
    tree = Tree(tmp_path, {"pyproject.toml": '[project]\ndependencies = ["black"]'})
    assert tree.listed() == ["black"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_a_requirements_file_is_read_as_pip_reads_it(tmp_path, saved):
    text = """\
        first >= 1  # why
        -r more.txt
        --constraint=limits.txt
        hashed==1 \\
            --hash=sha256:00
        -e .
        -e git+https://example.org/x.git#egg=from_git
        --index-url https://example.org/simple
        """
    files = {
        "ci/main.txt": saved(textwrap.dedent(text)),
        "ci/more.txt": "-rmain.txt\nsecond[b,a]\ntorch==1.0\ntoy\n",
        "ci/limits.txt": "inner[x]<2\ntorch==1.0\n",
        "setup.cfg": "[options]\ninstall_requires =\n  own\n",
    }
    tree = Tree(tmp_path, files, {"requirements.txt": "ci/main.txt"})
    wanted = tree.wanted("requirements.txt")
    assert wanted == tree.wanted("-r ci/main.txt")
    from_git = "from-git @ git+https://example.org/x.git#egg=from_git"
    assert wanted.listed == ("first>=1", "second[a,b]", "hashed==1", "own", from_git)
    assert wanted.constraints == ("inner<2",)
    assert "asks for torch==1.0, and this is torch 2.13.0+cpu" in wanted.notes[0]
    assert "--index-url" in wanted.notes[1]


@pytest.mark.parametrize("target", ["/etc/passwd", "../outside.txt", "requirements.txt", "none"])
def test_a_link_that_leads_to_no_file_of_the_tree_is_not_followed(tmp_path, target):
    (tmp_path / "outside.txt").write_text("secret\n")
    tree = Tree(tmp_path, {"README": ""}, {"requirements.txt": target})
    assert tree.entries == []
    with pytest.raises(NoEnvironmentError, match="the upstream's tree does not have"):
        tree.wanted("requirements.txt")


@pytest.mark.parametrize(
    "files",
    [
        {
            "pyproject.toml": """
                [project]
                dynamic = ["dependencies", "optional-dependencies"]
                [tool.setuptools.dynamic]
                dependencies = { file = ["deps/run.txt"] }
                optional-dependencies.test = { file = "deps/check.txt" }
                """
        },
        {
            "setup.cfg": """
                [options]
                install_requires = file: deps/run.txt
                [options.extras_require]
                test =
                    b  # why
                """
        },
        {
            "setup.py": """
                BASE = ["a>=1"]
                extras = {"docs": ["c"]}
                extras["test"] = BASE + ["b"]
                setup(version=check_output(["git", "describe"]), install_requires=BASE,
                      extras_require=extras)
                """
        },
        {
            "setup.py": """
                def read(name):
                    with open(os.path.join(ROOT, "deps", name)) as f:
                        return [line for line in f if not line.startswith(("x", "y"))]
                with open("version.txt") as f:
                    version = f.read()
                with open("deps/run.txt") as f:
                    lines = f.read().split("\\n")
                tools.setup(install_requires=lines, extras_require=dict(test=read("check.txt")))
                """
        },
        {
            "setup.py": """
                ROWS = ["a>=1", "b", "unused"]
                table = {re.split("[>=]", row)[0]: row for row in ROWS}
                def rows(*names):
                    return [table[name] for name in names]
                setup(install_requires=[table["a"], os.environ["MORE"], run(["git", "log"])],
                      extras_require={"test": rows("b")})
                """
        },
        {
            "toy-1.dist-info/METADATA": """\
                Name: toy
                Requires-Dist: a>=1
                Requires-Dist: b; extra == "test"
                Requires-Dist: c; python_version < "3" and extra == "test"
                """
        },
    ],
)
def test_every_form_of_metadata_is_read_without_running_it(tmp_path, files):
    files = {name: textwrap.dedent(text) for name, text in files.items()}
    others = {"deps/run.txt": "a>=1\n", "deps/check.txt": "b\n", "version.txt": "1.0\n"}
    tree = Tree(tmp_path, {**files, **others})
    assert tree.entries == [".[test]"]
    assert (tree.listed("."), tree.listed()) == (["a>=1"], ["a>=1", "b"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", "[project"),
        ("pyproject.toml", "project.dependencies = 1"),
        ("setup.py", "("),
    ],
)
def test_metadata_that_cannot_be_read_is_named(tmp_path, name, text):
    with pytest.raises(NoEnvironmentError, match=f"{name} cannot be read"):
        Tree(tmp_path, {name: text}).wanted(".")


def test_both_sides_are_served_and_the_patched_one_and_the_series_have_the_last_word(tmp_path):
    tree = Tree(tmp_path, {"requirements.txt": "dropped\nchanged<2\nnamed<2\n"})
    tree.upstream.commit({"requirements.txt": "added\nchanged>=2\nnamed<2\n"})
    wanted = tree.wanted("requirements.txt", "Named==3", trees=("main", "main^"))
    assert (wanted.required, wanted.listed) == (("Named==3",), ("added", "changed>=2", "dropped"))


def test_a_profile_is_found_by_name_or_package_and_applies_only_beside_the_trees_files(tmp_path):
    tree = Tree(tmp_path, {"requirements.txt": "tokenizers>=0.15\n"})
    assert tree.wanted().constraints == ()
    by_name = tree.wanted(name="torchtitan")
    assert ("triton" in by_name.listed, by_name.constraints) == (True, ("tokenizers<1",))
    assert tree.wanted("numpy", name="torchtitan").requirements == ("numpy",)
    tree.upstream.commit({"pyproject.toml": 'project.name = "torchtitan"'})
    assert tree.wanted().listed == by_name.listed
    tree.upstream.commit({"requirements.txt": "tokenizers>=1.1\n"})
    assert tree.wanted().constraints == ()


def test_fbgemm_is_the_build_that_fits_torch_unless_one_is_chosen_already(tmp_path):
    tree = Tree(tmp_path, {"requirements.txt": "fbgemm_gpu>=1.4\n"})

    def builds(*more, **has):
        python = structs.replace(PYTHON, **has)
        wanted = tree.wanted("requirements.txt", *more, python=python, name="torchrec")
        return [text for text in wanted.requirements if "fbgemm" in text]

    assert builds() == ["fbgemm-gpu-cpu==1.8.*"]
    assert builds(torch="2.9.1", cuda=True) == ["fbgemm-gpu==1.4.*"]
    assert builds("fbgemm-gpu-cpu==1.7.0") == ["fbgemm-gpu-cpu==1.7.0"]
    assert builds(installed={"fbgemm-gpu-nightly": "2026.1.1"}) == []


def test_no_profile_names_torch_or_a_file():
    for profile in shipped_profiles():
        builds = [text for build in profile.build for text in (build.cpu, build.cuda)]
        texts = [*profile.adds, *profile.constraints, *builds]
        assert texts
        assert all(name_of(text) != "torch" and not as_reference(text) for text in texts)


@pytest.mark.parametrize(
    "text", ["ruamel.yaml", "web.py", "a[b]", "x.txt>=1", "a @ https://e.org/a.txt"]
)
def test_a_package_is_not_taken_for_a_file(text):
    assert Needs(requirements=(text,)).packages == [text]


@pytest.mark.parametrize(
    "text", ["../requirements.txt", "-r /etc/x.txt", "--pre", "-r --pre", "a b"]
)
def test_an_entry_that_is_neither_a_package_nor_in_the_tree_is_refused(text):
    with pytest.raises(ValueError, match=r"relative path|not a"):
        Needs(requirements=(text,))
