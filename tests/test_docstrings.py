"""Every public parameter is documented, and everything that a user calls has an example."""

import importlib
import inspect
import re

import pytest
import survey_rs as sv

NAMESPACES = ["", ".learners", ".stats", ".sampling", ".sklearn", ".datasets"]


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("survey_rs")


def public_callables():
    """By name: the functions, the classes that users build, and all public methods."""
    for suffix in NAMESPACES:
        module = importlib.import_module(f"survey_rs{suffix}")
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value) or is_built_by_users(value, suffix):
                yield f"sv{suffix}.{name}", value
            if inspect.isclass(value):
                for attribute, member in inspect.getmembers(value, inspect.isroutine):
                    if not attribute.startswith("_") and is_ours(member):
                        yield f"sv{suffix}.{name}.{attribute}", member


def is_built_by_users(value, suffix):
    """Any other class is a result, which a function returns."""
    if not inspect.isclass(value) or inspect.isabstract(value):
        return False
    is_learner = issubclass(value, sv.learners.Learner)
    return is_learner or suffix == ".sklearn" or value in (sv.Design, sv.Imputed, sv.Replicates)


PUBLIC = dict(public_callables())


def test_the_search_finds_inherited_methods_and_every_namespace():
    expected = {"sv.Design", "sv.Design.mean", "sv.Tree.predict", "sv.load", "sv.learners.Tree"}
    assert expected | {"sv.stats.gini", "sv.sklearn.TreeRegressor.fit"} <= set(PUBLIC)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_arguments_listed_are_the_parameters(name):
    section = re.search(r"^Args:\n((?: .*\n?)+)", inspect.getdoc(PUBLIC[name]) or "", re.MULTILINE)
    listed = re.findall(r"^    \**(\w+): \S", section[1] if section else "", re.MULTILINE)
    assert sorted(listed) == sorted(set(inspect.signature(PUBLIC[name]).parameters) - {"self"})


@pytest.mark.parametrize("name", PUBLIC)
def test_there_is_an_example(name):
    assert "\nExamples:\n    >>> " in (inspect.getdoc(PUBLIC[name]) or "")
