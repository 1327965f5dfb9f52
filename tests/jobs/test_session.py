"""A session plays, steps, branches, scores and saves, from plain and from async code."""

import asyncio
import itertools

import polars as pl
import pytest

import duologue
from duologue.errors import InputError, RunError
from tests.helpers.servers import completion, error, prompt_of
from tests.helpers.support import act, endpoint_config, invoke


@pytest.fixture
def config(server, tmp_path):
    return endpoint_config(server.url, tmp_path / "out", action_types=["speak"])


@pytest.fixture
def session(config):
    with duologue.Session(config) as opened:
        yield opened


def num_requests(server):
    return len(server.prompts("agent") + server.prompts("judge"))


def test_it_gives_what_a_job_gives_and_the_job_finishes_its_folder(session, config, server):
    whole = duologue.run(config, {"engine": "inline", "out": config["out"] + "-job"})
    server.bodies.clear()
    episode = session.play(session.tasks[0])
    verdict = session.score(episode)
    stored = whole.scores.filter(episode_id=episode.id, seat=1)
    assert verdict[1] == dict(stored.select("dimension", "score").rows()) != {}
    assert (session.play(session.tasks[0]).moves, num_requests(server)) == (episode.moves, 5)
    assert session.play(session.tasks[1]).is_over
    assert session.save().counts["judge:judge"].pending == 1

    finished = duologue.run(config, {"engine": "inline"})
    assert num_requests(server) == finished.calls.height == 15
    for table in ("episodes", "scores"):
        assert sorted(map(str, finished[table].rows())) == sorted(map(str, whole[table].rows()))


def test_steps_add_up_to_the_played_episode(session, server):
    episode = session.start(session.tasks[0], "plain")
    while not episode.is_over:
        episode = session.step(episode)
        assert num_requests(server) == episode.num_turns
    played = session.play(session.tasks[0])
    assert (played.id, played.moves, episode.is_edited) == (episode.id, episode.moves, False)
    assert session.save().episodes["policy_0"].to_list() == ["plain"]


def test_branches_differ_are_kept_apart_and_are_paid_for_once(session, server, tmp_path):
    state = session.step(session.step(session.start(session.tasks[0])), "I typed this.")
    ends = [session.play(one) for one in session.branch(state, 3)]
    assert {one.moves[:2] for one in ends} == {state.moves}
    assert len({one.moves[2] for one in ends}) == 3
    assert all("I typed this." in prompt for prompt in server.prompts("agent")[1:])
    session.score(ends[0])
    session.save()
    later = session.play(session.branch(ends[0], 1, turn=3)[0])
    assert (later.moves[:3], later.moves == ends[0].moves) == (ends[0].moves[:3], False)
    session.score(state)
    session.close()

    run = session.save()
    assert set(run.episodes["policy_1"]) == {"plain+edited"}
    assert sorted(run.episodes["stop_reason"]) == ["max_turns"] * 4 + ["unfinished"]
    assert run.calls["attempts"].sum() == num_requests(server) == 1 + 3 * 2 + 1 + 2
    assert "agent 8 0" in " ".join(invoke("status", run.path).output.split())
    assert run.calls["prompt_tokens"].sum() == sum(x.prompt_tokens for x in session.usage.values())
    prompts = invoke("show", run.path, later.id, "--prompts").output
    assert (prompts.count("===== Turn"), "cannot be rebuilt" in prompts) == (3, False)
    invoke("report", run.path)
    assert duologue.compare(run)["leaderboard"]["policy"].to_list() == ["plain+edited"]


async def test_it_works_from_async_code_and_under_a_running_loop(config, server):
    async with duologue.Session(config, {"concurrency": 2}) as session:
        first = session.astep(session.start(session.tasks[0]))
        _, *episodes = await asyncio.gather(first, *map(session.aplay, session.tasks * 2))
        verdict = await session.ascore(episodes[0])
        assert session.score(episodes[0]) == verdict
        assert (await session.astep(session.start(session.tasks[0]))).moves == episodes[0].moves[:1]
        assert session.save().episodes.height == 3
    assert num_requests(server) == 3 * 4 + 1


def test_a_class_can_be_added_and_replaced_while_the_models_stay_up(session, server, logged):
    def saying(text):
        class Agent:
            async def act(self, turn):
                turn.note(seat=turn.seat)
                return {"action_type": "speak", "argument": text}

        return Agent

    num_checks = len(server.bodies)
    session.add_policy("mine", model="agent", agent=saying("One."))
    first = session.play(session.tasks[0], ["plain", "mine"])
    assert (first.moves[1].argument, first.notes[:2]) == ("One.", ({}, {"seat": 1}))
    session.add_policy("mine", model="agent", agent=saying("Two."))
    assert session.play(session.tasks[0], ["plain", "mine"]).moves[1].argument == "Two."
    assert len(server.bodies) - num_requests(server) == num_checks
    assert "Warning: 1 episode(s) of the earlier mine will not be saved." in logged
    with pytest.raises(InputError, match="played with other settings"):
        session.score(first)
    assert session.save().episodes["turns"][0][1]["argument"] == "Two."


def test_two_versions_of_a_class_are_never_mixed_and_both_are_kept(session):
    settings = {"word": "One."}

    class Agent:
        async def act(self, turn):
            return {"action_type": "speak", "argument": settings["word"]}

    session.add_policy("first", model="agent", agent=Agent)
    earlier = session.play(session.tasks[0], "first")
    settings["word"] = "Two."
    with pytest.raises(InputError, match=r"policy first: .* has changed since it was added"):
        session.play(session.tasks[1], "first")
    session.add_policy("second", model="agent", agent=Agent)
    for episode in {earlier, session.play(session.tasks[0], "second")}:
        session.score(episode)
    run = session.save()
    said = {row["policy_0"]: row["turns"][0]["argument"] for row in run.episodes.to_dicts()}
    assert said == {"first": "One.", "second": "Two."}
    policies = run.info["meaning"]["policies"].values()
    assert len({one["settings"]["plugin"]["source"] for one in policies}) == 2


def test_a_class_that_asks_something_else_in_a_replay_is_warned_of(session, logged):
    numbers = itertools.count()

    class Agent:
        async def act(self, turn):
            return {"action_type": "speak", "argument": await turn.ask(f"Say {next(numbers)}.")}

    session.add_policy("mine", model="agent", agent=Agent)
    first = session.step(session.start(session.tasks[0], "mine"))
    assert session.step(first).moves[0] == first.moves[0]
    assert sum("1 new call(s) were made for earlier turns" in line for line in logged) == 1


def test_a_failed_play_goes_on_where_it_stopped(session, server):
    server.script = lambda body: completion("no") if "turn #2" in prompt_of(body) else None
    with pytest.raises(RunError, match=r"play failed with .*2/0/agent/2"):
        session.play(session.tasks[0])
    server.script = lambda body: None
    session.score(session.play(session.tasks[0]))
    assert session.save().calls.height == num_requests(server) == 4 + 3 + 1


def test_a_dead_key_is_reported_when_it_opens(config, server):
    server.script = lambda body: error(401, "Incorrect API key")
    with pytest.raises(duologue.DuologueError, match="Incorrect API key"), duologue.Session(config):
        pass


async def test_it_keeps_to_the_budget(config, server):
    with duologue.Session(config, {"budget.tokens": 60}) as session:
        results = await asyncio.gather(*map(session.aplay, session.tasks), return_exceptions=True)
        assert session.play(session.tasks[0]).moves == results[0].moves
    assert "budget.tokens is used up" in str(results[2])
    assert num_requests(server) == 8


def test_scores_never_join_another_episode_of_the_same_id(session, config, server, logged):
    duologue.run(config, {"engine": "inline", "judge": None})
    server.script = lambda body: completion(act()) if body["model"] == "agent" else None
    session.score(session.play(session.tasks[0]))
    assert session.save().scores.is_empty()
    assert any("the folder has it with other moves" in line for line in logged)


def test_a_typed_move_in_simultaneous_order_names_its_seat(config):
    with duologue.Session(config, ["order=simultaneous"]) as session:
        start = session.start(session.tasks[0])
        with pytest.raises(InputError, match=r"seat: .*\[0, 1\]"):
            session.step(start, "Mine.")
        assert [x.argument == "Mine." for x in session.step(start, "Mine.", seat=1).moves] == [0, 1]


def test_typed_moves_follow_a_random_order(config):
    with duologue.Session(config, {"order": "random", "max_turns": 8}) as session:
        episode = session.start(session.tasks[0])
        while not episode.is_over:
            episode = session.step(episode, "Mine.")
    assert {(move.argument) for move in episode.moves} == {"Mine."}
    assert {move.seat for move in episode.moves} == {0, 1}


def test_a_steered_episode_can_be_stepped(config, server):
    embedder = {"backend": "openai", "model": "embedder", "base_url": server.url}
    steered = {"model": "agent", "controller": {"kind": "also", "evaluator": "judge"}}
    with duologue.Session(config, {"embedder": embedder, "policies.also": steered}) as session:
        state = session.step(session.step(session.start(session.tasks[0], ["also", "plain"])))
        episode = session.play(state)
    run = session.save()
    assert run.steps.filter(pl.col("episode_id") == episode.id).height == 2
    assert run.calls.height == num_requests(server)


def test_mistakes_are_named(session):
    task, start = session.tasks[0], session.start(session.tasks[0])
    over = session.play(task)
    for mistake, message in [
        (lambda: session.play(task, ["plain", "plian"]), "Did you mean 'plain'"),
        (lambda: session.play(task, ["plain"]), "one for each seat"),
        (lambda: session.play(task, 1), "one for each seat"),
        (lambda: session.step(start, seat=1), "Give both"),
        (lambda: session.play(0), "one of session.tasks"),
        (lambda: session.play(start, "plain"), "Give only the episode"),
        (lambda: session.step(over), "has ended by max_turns"),
        (lambda: session.step(task), "episode: Should be one"),
        (lambda: session.step(start, {"action_type": "dance"}), "action: "),
        (lambda: session.branch(over, 2), "from 0 to 3"),
        (lambda: session.score(start), "no move to score"),
        (lambda: session.score(over, "jugde"), "Did you mean 'judge'"),
        (lambda: session.add_policy("x", modle="agent"), "Did you mean 'model'"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()
    session.close()
    with pytest.raises(RunError, match="closed"):
        session.play(task)


def test_a_notebook_shows_texts_as_text(session, server):
    hostile = "<script>alert(1)</script> $5 and $6 \x1b[2J"
    episode = session.step(session.start(session.tasks[0]), "<b>$5 and $6</b>")
    server.script = lambda body: (
        completion(act(argument=hostile)) if body["model"] == "agent" else None
    )
    episode = session.play(episode)
    page = episode._repr_html_()
    assert ("&lt;script&gt;" in page, "<script" in page, "<b>" in page) == (True, False, False)
    assert "\x1b" not in page + str(episode)
    assert episode.task.names[0] in session.score(episode)._repr_html_()
    assert ">plain+edited</td>" in session.save()._repr_html_()
