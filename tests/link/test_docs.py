from tests.docs import run_blocks


def test_the_example_of_a_pool_plays():
    assert run_blocks("players.md")["exchanges"] >= 100
