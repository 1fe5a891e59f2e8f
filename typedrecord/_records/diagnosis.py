"""TEMPORARY."""

from typedrecord._faults import spell


def details_of(fault, key):
    return spell(fault.path) or None, key


def faults_in_plain(codec, plain):
    return codec.reporter.faults_in(plain)
