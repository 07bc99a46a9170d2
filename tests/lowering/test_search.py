from fxdsl.lowering.search import Move, Outcome, Search


def test_takes_the_first_rival_that_passes():
    search = Search(lambda choices: Outcome(choices.get("op") not in ("b", "c")))
    assert search.take_first_passing([Move("op", option) for option in "abc"]) == Move("op", "b")
    assert search.choices == {"op": "b"} and search.trials == 2


def test_takes_the_fewest_moves_by_gain_per_cost():
    moves = [Move(str(n), "wide", gain=n, cost=1) for n in range(1, 101)]
    search = Search(lambda choices: Outcome(297 - sum(map(int, choices))))
    assert search.take_until_passing(moves)
    assert set(search.choices) == {"100", "99", "98"} and search.trials < 10


def test_makes_all_moves_if_they_are_too_few():
    search = Search(lambda choices: Outcome(5 - len(choices)))
    assert not search.take_until_passing([Move(site, "wide", 1, 1) for site in "abc"])
    assert search.outcome.shortfall == 2


def test_keeps_only_the_moves_that_pay_and_pass():
    costs = {"fast": -3, "wrong": -9, "slow": 20, "faster": -4}
    search = Search(lambda choices: Outcome("wrong" in choices, sum(map(costs.get, choices))))
    search.take_cheaper([Move(site, "on") for site in costs])
    assert set(search.choices) == {"fast", "faster"}
