"""Brings a deployment's weights and engine to where its launcher needs them. Every step can be repeated."""

from collections.abc import Callable

from dayzero.provenance import prepare as provenance
from dayzero.provenance.prepared import Prepared
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study


def prepare_weights(study: Study, deployment: Deployment, say: Callable[[str], None]) -> None:
    provenance.prepare_weights(study, deployment, say)


def prepare_engine(study: Study, deployment: Deployment, say: Callable[[str], None]) -> None:
    provenance.prepare_engine(study, deployment, say)


def prepare(study: Study, deployment: Deployment, say: Callable[[str], None]) -> Prepared:
    """Both, verified again. Every server start begins with this, before its start budget."""
    return provenance.prepare(study, deployment, say)
