"""Small models and transformers' runs of them, made once for each file of tests."""

import functools

import pytest

from support.reference import ReferenceRun
from support.runs import Run
from support.small_models import make_model


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda variant: make_model(tmp_path_factory.mktemp(variant), variant))


@pytest.fixture(scope="module")
def reference_of(folder_of, tmp_path_factory):
    return functools.cache(
        lambda variant: ReferenceRun(Run(tmp_path_factory.mktemp("run"), folder_of(variant)))
    )
