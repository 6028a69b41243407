"""Table 1 and banners: their figures, their letters, and how they are shown."""

from xml.etree import ElementTree

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from design.designs import CLUSTERED, STRATIFIED, classic
from nonprob.pairs import METHODS

FIGURES = ["estimate", "se", "lower", "upper", "df"]
RULES = ["adjusted", "classic", "nchs"]


def poll(height=900, seed=0):
    random = np.random.default_rng(seed)
    region = random.integers(0, 3, height)
    return pl.DataFrame(
        {
            "w": random.lognormal(0, 0.4, height),
            "region": np.array(["east", "north", "west"])[region],
            "young": random.random(height) < 0.4,
            "score": random.normal(region),
            "tv": random.random(height) < 0.2 + 0.3 * (region == 1),
            "web": random.random(height) < 0.6,
        }
    )


POLL = sv.Design(poll(), weights="w")


def letters(table, **row):
    return table.frame.filter(pl.col("by").is_not_null(), **row)["higher_than"].to_list()


@pytest.mark.parametrize("design", [CLUSTERED, classic(CLUSTERED), CLUSTERED.jackknife()])
def test_the_figures_are_those_of_mean_and_test(design):
    y = ["api00", "avg.ed", "awards", pl.col("meals") > 50]
    frame, shown = design.table(y, ["stype", "both"]).frame, [*FIGURES, "n", "cases"]
    overall = frame.filter(pl.col("by").is_null())
    np.testing.assert_allclose(overall[shown], design.mean(y, details=True)[shown])
    assert overall["kind"].to_list() == ["mean", "mean", "share", "share", "share"]
    for by in ("stype", "both"):
        expected = design.mean(y, by, details=True).with_columns(group=pl.col(by).cast(pl.String))
        order = ["variable", "level", "group"]
        np.testing.assert_allclose(
            frame.filter(by=by).sort(order)[shown], expected.sort(order)[shown]
        )
        tests = frame.filter(by=by).unique("variable", maintain_order=True)
        np.testing.assert_allclose(tests["p_value"], design.test(y, by)["p_value"])


@pytest.mark.parametrize("method", METHODS)
def test_volunteers_have_their_own_bases(method):
    result = method(y=["spend", "party"])
    table = result.table(["spend", "party"], ["side", "group"])
    found, expected = (
        table.frame.filter(by="group", variable="spend"),
        result.mean("spend", "group"),
    )
    np.testing.assert_allclose(found[[*FIGURES, "n"]], expected[[*FIGURES, "n_sample"]])
    assert "C" in found["higher_than"][2]
    assert f"{expected['n_sample'].sum()}" in str(table)


def test_model_assisted():
    census = sv.datasets.load("apipop")
    assisted = sv.model_assisted(STRATIFIED, census, "awards", "api99", learner="glm")
    found = assisted.table(by=["stype", "sch.wide"]).frame.filter(by="stype")
    np.testing.assert_allclose(found[FIGURES], assisted.mean("stype")[FIGURES])
    assert found["level"].to_list() == ["Yes"] * 3


def test_letters_name_the_lower_columns_under_the_same_heading():
    table = POLL.table(["score", "tv"], ["young", "region"])
    assert letters(table, variable="score") == [None, None, None, "C", "C D"]
    assert letters(table, variable="tv") == [None, None, None, "C E", None]


def test_holms_rule_by_hand():
    # The groups are equal in size, so that the pooled variance is the separate one.
    random, group = np.random.default_rng(1), np.arange(600) % 4
    names = [f"y{number}" for number in range(30)]
    frame = pl.DataFrame({name: random.normal(0.1 * group) for name in names})
    design = sv.Design(frame.with_columns(g=group, h=pl.Series(np.arange(600) // 200)))
    pairs = design.compare(names, "g")

    def count(by, rule):
        found = design.table(names, by, multiplicity=rule).frame.filter(by="g")
        return found["higher_than"].str.split(" ").list.len().sum()

    ordered = np.sort(pairs["p_value"].to_numpy().reshape(30, 6))
    by_holm = np.cumprod(ordered * np.arange(6, 0, -1) <= 0.05, axis=1).sum()
    assert count("g", "none") == (pairs["p_value"] <= 0.05).sum()
    assert count("g", "row") == count(["g", "h"], "by") == by_holm
    assert 0 < count(["g", "h"], "row") < by_holm


def test_many_pairs_of_large_groups():
    random, group = np.random.default_rng(0), np.arange(80_000) % 30
    design = sv.Design(pl.DataFrame({"y": random.normal(group == 29), "g": group}))
    *others, last = letters(design.table("y", "g"))
    assert (set(others), len(last.split())) == ({None}, 29)


def test_a_row_of_noise_seldom_has_a_letter():
    noise = pl.DataFrame(np.random.default_rng(1).random((900, 200)) < 0.3)
    table = sv.Design(poll().hstack(noise), weights="w").table(noise.columns, ["young", "region"])
    assert table.frame.drop_nulls("higher_than")["variable"].n_unique() <= 0.07 * 200


@pytest.mark.parametrize("intervals", RULES)
def test_cells_of_none_or_all_get_letters_only_with_the_rows_to_show_it(intervals):
    def table(sizes, cases):
        y = np.concatenate([np.arange(n) < k for n, k in zip(sizes, cases, strict=True)])
        frame = pl.DataFrame({"y": y, "g": np.repeat(np.arange(len(sizes)), sizes)})
        return sv.Design(frame, intervals=intervals).table("y", "g")

    assert letters(table([5, 500], [0, 150])) == [None, None]
    assert letters(table([3, 3], [0, 3])) == [None, None]
    assert letters(table([500, 500], [0, 0])) == [None, None]
    assert letters(table([500, 500, 500], [0, 150, 500])) == [None, "A", "A B"]


def test_a_few_equal_numbers_get_no_letter():
    frame = pl.DataFrame({"y": [2.0, 2.0, 2.0, *[1, 2, 3, 4, 5] * 80], "g": [0] * 3 + [1] * 400})
    assert letters(sv.Design(frame).table("y", "g")) == [None, None]


@pytest.mark.parametrize("intervals", RULES)
@pytest.mark.parametrize("value", [0.1, 0.0, True, "same"])
def test_a_constant_has_no_letter_and_no_test(intervals, value):
    design = sv.Design(poll().with_columns(y=pl.lit(value)), weights="w", intervals=intervals)
    table = design.table("y", ["region", "young", pl.lit("all").alias("one")], multiplicity="none")
    assert table.frame["higher_than", "p_value"].count().row(0) == (0, 0)
    assert "nan" not in str(table)


def test_a_group_in_one_cluster_has_no_interval_and_no_letter():
    table = CLUSTERED.table("api00", (pl.col("dnum") == 716).alias("lone"))
    assert table.frame["lower"].is_null().to_list() == [False, False, True]
    assert letters(table) == [None, None]
    assert "is not tested: B." in str(table)


def test_a_null_group_counts_only_overall_and_a_group_without_answers_is_blank():
    design = POLL.with_columns(
        area=pl.when(pl.col("region") != "west").then("region"),
        asked=pl.when(pl.col("region") != "east").then("score"),
    )
    sizes = dict(POLL.data["region"].value_counts().rows())
    table = design.table("asked", "area")
    expected = [(None, 900 - sizes["east"]), ("east", 0), ("north", sizes["north"])]
    assert table.frame["group", "n"].rows() == expected
    assert table.frame["estimate"].is_null().to_list() == [False, True, False]
    assert f"area is null in {sizes['west']} rows" in str(table)


def test_each_option_of_a_question_has_its_own_base_and_test():
    design = POLL.with_columns(web=pl.when("young").then(pl.col("web").cast(pl.Int8)))
    frame = design.table(["score", {"News": cs.by_name("tv", "web")}], "region").frame
    found = frame.filter(variable="News", group="east")
    assert found["level"].to_list() == ["tv", "web"]
    expected = design.mean(["tv", "web"], "region").filter(region="east")
    np.testing.assert_allclose(found[[*FIGURES, "n"]], expected[[*FIGURES, "n"]])
    np.testing.assert_allclose(found["p_value"], design.test(["tv", "web"], "region")["p_value"])


def test_selectors_pass_over_the_design_and_every_by():
    frame = POLL.table(["tv", cs.all()], cs.by_name("region", "young")).frame
    assert frame["variable"].unique(maintain_order=True).to_list() == ["tv", "score", "web"]


def test_under_nchs_an_unreliable_share_is_hidden_and_not_compared():
    frame = pl.DataFrame({"y": [True] * 20 + [False] * 400, "g": ["few"] * 20 + ["many"] * 400})
    table = sv.Design(frame, intervals="nchs").table("y", "g")
    assert table.frame["reliability"].to_list() == ["present", "suppress", "review"]
    assert letters(table) == [None, None]
    for shown in (str(table), table._repr_html_()):
        assert "100.0" not in shown
        assert "0.0%†" in shown


@pytest.mark.parametrize(
    ("y", "by", "message"),
    [
        ("tv", "score", "900 columns, 900 of them from 'score'"),
        ("tv", pl.col("region").shift(900).alias("void"), "'void' is null in every row"),
        ({"Q": ["region"]}, None, "must be Boolean or 0/1"),
        ({"Q": ["score"]}, None, "must be Boolean or 0/1"),
        ({"Q": []}, None, "a title and its columns"),
        (["tv", {"tv": ["web"]}], None, "'tv' twice"),
        (["tv", pl.col("web").alias("tv")], None, "two columns named 'tv'"),
        ({"Q": [pl.when(c).then(True).alias(c) for c in ("tv", "web")]}, None, "true or null"),
        ({"Q": ["tv", pl.when("web").then(True).alias("web")]}, None, "true or null"),
        ([], None, "selects no column"),
        (None, None, "Name the outcome"),
    ],
)
def test_refusals(y, by, message):
    with pytest.raises(sv.SurveyError, match=message):
        POLL.table(y, by)


def test_users_text_stays_text():
    name, labels = "<b>^a.*$</b>\x1b", {"east": "<script>", "north": "a & b\n", "west": "$1 or $2"}
    design = POLL.with_columns(pl.col("region").replace(labels).alias(name))
    table = design.table([name, {"<i>": ["tv"]}], name)
    page = ElementTree.fromstring(table._repr_html_().replace("<br>", "<br/>"))
    assert not {"script", "i"} & {element.tag for element in page.iter()}
    assert "<script> (B)" in [cell.text for cell in page.iter("th")]
    assert "\x1b" not in str(table) + table._repr_html_()


def test_a_wide_table_goes_on_in_panels_and_loses_nothing():
    band = (pl.int_range(pl.len()) % 30).alias("band")
    table = POLL.table(["score", "tv"], ["region", band])
    text = str(table)
    assert max(map(len, text.splitlines())) <= 120
    for group, letter in table.frame["group", "letter"].drop_nulls().unique().rows():
        assert text.count(f" {group} ({letter})") == 1
