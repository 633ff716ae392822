import json

import numpy as np
import pytest
import torch

from graph_skel import (
    GraphSkelError,
    Intervention,
    Supernode,
    Tracer,
    export_interventions,
    steer,
    verify,
)

PROMPT, BASELINE = "w1 w2 w3 w4", "w1 w9 w3 w4"


def in_two_groups(graph):
    nodes = np.flatnonzero(graph.is_feature).tolist()
    groups = [
        Supernode("say “early”", tuple(nodes[:8])),
        Supernode("say “late”", tuple(nodes[-8:])),
    ]
    return graph.with_pins([*nodes[:8], *nodes[-8:], graph.top_logit], groups)


@pytest.fixture(scope="module")
def grouped(tracer):
    return in_two_groups(tracer.trace(PROMPT, baseline=BASELINE, size=12))


@pytest.mark.parametrize(
    ("flags", "scale", "source", "shift", "done"),
    [
        (["--scale", 'say "early"=-2'], -2, PROMPT, 0, "multiplied by -2"),
        (["--ablate", "EARLY"], 0, PROMPT, 0, "ablated (set to zero)"),
        (["--swap", "early"], 1, BASELINE, 0, "swapped for its values on the baseline"),
        (
            ["--swap", "early", "--from", "w1 w7 w8 w3 w4"],
            1,
            "w1 w7 w8 w3 w4",
            1,
            "swapped for its values on “w1 w7 w8 w3 w4”",
        ),
    ],
)
def test_steering_is_the_same_change_made_with_hooks(
    cli, tracer, grouped, hooked, places, tmp_path, flags, scale, source, shift, done
):
    path = grouped.save(tmp_path / "tiny_skeleton.json")
    printed = json.loads(cli("steer", path, "--json", "--new_tokens", 3, *flags).stdout)
    _, other = hooked(tracer.model, tracer.vocabulary.encode(source))
    changed = places(grouped, grouped.supernodes[0].members)

    def edit(site, values):
        for position, index in changed.get(site, ()):
            values[position, index] = scale * other[site][position + shift, index]

    for name, edits in (("before", []), ("after", [edit])):
        ids = list(grouped.trace.token_ids)
        first = hooked(tracer.model, ids, *edits)[0].softmax(0).topk(5).values
        for _ in range(3):
            ids.append(int(hooked(tracer.model, ids, *edits)[0].argmax()))
        assert [p for _, p in printed[name]["top_tokens"]] == pytest.approx(first, rel=1e-3)
        assert printed[name]["continuation"].strip() == tracer.tokenizer.decode(ids[-3:])
    assert printed["steered"] == ["say “early”"]
    assert printed["actions"] == [{"group": "say “early”", "done": done}]
    assert f"{done[1:]}: say “early”. The top" in (tmp_path / "tiny_steering.html").read_text()


def test_a_steered_group_is_marked_with_what_was_done_to_it(tracer, grouped):
    late = grouped.supernodes[1].members
    found = steer(grouped, [Intervention("early", 0), Intervention(late[:1], 3)], tracer).findings()
    assert [mark.text for mark in found.marks.values()] == [
        "ablated (set to zero)",
        f"multiplied by 3 (1 of its {len(late)} nodes)",
    ]


def test_a_notebook_shows_the_page_of_a_steering(tracer, grouped):
    frame = steer(grouped, Intervention("late", 2), tracer)._repr_html_()
    assert frame.startswith("<iframe")
    assert "Multiplied by 2: say “late”." in frame


def test_activity_is_one_where_nothing_changed_and_zero_at_the_baseline(tracer, grouped):
    result = steer(grouped, Intervention("late", from_baseline=True), tracer)
    assert result.activity == pytest.approx({"say “early”": 1, "say “late”": 0}, abs=1e-4)


def test_another_skeleton_brings_its_prompt_and_its_own_group(tracer):
    own, other = (in_two_groups(tracer.trace(prompt)) for prompt in (PROMPT, BASELINE))
    result = steer(own, Intervention("late", source=other), tracer)
    each = [
        Intervention(own.supernodes[1].members, source=BASELINE),
        Intervention("late", source=other.with_pins(other.pins, other.supernodes[1:])),
    ]
    assert result.after == steer(own, each, tracer).after != steer(own, each[0], tracer).after


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "at least one of"),
        (["--ablate", "say"], "matches several groups"),
        (["--ablate", "middle"], "the groups are: say “early”; say “late”"),
        (["--scale", "early"], "expected GROUP=FACTOR"),
        (["--scale", "early=nan"], "a finite number"),
        (["--ablate", "early", "--from", "w1"], "goes with --swap"),
        (["--swap", "early", "--from", "missing.json"], "missing.json"),
    ],
)
def test_bad_input_gets_one_line_and_no_page(cli, grouped, tmp_path, flags, cause):
    result = cli("steer", grouped.save(tmp_path / "tiny.json"), *flags)
    assert (result.exit_code, len(list(tmp_path.iterdir()))) == (1, 1)
    assert cause in result.stderr


@pytest.fixture
def transcoders(graph_json):
    def build(tokens, features):
        """``features`` maps a layer, an index and a position to an activation."""
        nodes = {
            f"{layer}_{index}_{at}": {
                "layer": str(layer),
                "feature": (layer + index) * (layer + index + 1) // 2 + index,
                "ctx_idx": at,
                "activation": activation,
            }
            for (layer, index, at), activation in features.items()
        }
        return graph_json(
            [link for name in nodes for link in (("E", name, 1), (name, "L", 1))],
            nodes,
            metadata={"scan": "gemma-2-2b", "schema_version": 1, "prompt_tokens": tokens},
            qParams={"pinnedIds": [*nodes, "E", "L"], "supernodes": [["state", *nodes]]},
        )

    return build


def test_a_transcoder_group_becomes_circuit_tracers_list(cli, transcoders, tmp_path):
    texas = transcoders(["<bos>", "Dallas", "is"], {(20, 15589, 1): 45.0, (4, 7, 2): 3.0})
    california = transcoders(["<bos>", "Oak", "land", "is"], {(19, 9209, 2): 30.0, (4, 7, 3): 2.0})
    (path := tmp_path / "texas_skeleton.json").write_text(json.dumps(texas))
    printed = json.loads((result := cli("steer", path, "--scale", "state=-2")).stdout)
    assert "feature_intervention(model.ensure_tokenized(prompt)" in result.stderr
    assert sorted(printed) == [[4, 2, 7, -6], [20, 1, 15589, -90]]
    assert json.loads((tmp_path / "texas_interventions.json").read_text()) == printed
    swapped = export_interventions(texas, Intervention("state", source=california))
    assert sorted(swapped) == [(4, 2, 7, 2), (19, 1, 9209, 30), (20, 1, 15589, 0)]


def test_features_without_activations_can_only_be_ablated(transcoders):
    graph = transcoders(["a", "b"], {(4, 7, 1): None})
    assert export_interventions(graph, Intervention("state", 0)) == [(4, 1, 7, 0)]
    with pytest.raises(GraphSkelError, match="no activations"):
        export_interventions(graph, Intervention("state", 2))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("loading", [{"device": "cuda"}, {"device_map": "auto"}])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("model_type", ["gpt2", "gemma2", "qwen3"])
def test_trace_verify_and_steer_on_cuda_agree_with_the_cpu(
    tiny_network, tokenizer, tmp_path, model_type, dtype, loading
):
    tiny_network(model_type).to(dtype).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    cpu, gpu = Tracer(tmp_path, device="cpu"), Tracer(tmp_path, **loading)
    assert (gpu.model.device.type, gpu.model.dtype) == ("cuda", dtype)
    for baseline in (None, BASELINE):
        graph, expected = (each.trace(PROMPT, baseline=baseline) for each in (gpu, cpu))
        effects = [np.sort(each.effects[each.is_feature])[-5:] for each in (graph, expected)]
        assert np.allclose(*effects, rtol=1e-2)
        graph = in_two_groups(graph)
        ours, theirs = (verify(graph, each) for each in (gpu, cpu))
        ours, theirs = (
            (r.skeleton.predicted, r.skeleton.measured, r.to_dict()["alone"])
            for r in (ours, theirs)
        )
        assert ours == pytest.approx(theirs, abs=1e-2)
        changes = [Intervention("early", -2), Intervention("late", source="w5 w6 w7")]
        ours, theirs = (steer(graph, changes, each) for each in (gpu, cpu))
        assert ours.after.probability == pytest.approx(theirs.after.probability, rel=1e-2)
        assert ours.activity == pytest.approx(theirs.activity, abs=1e-2)
