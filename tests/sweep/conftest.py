from tests.play.harness import command  # noqa: F401
