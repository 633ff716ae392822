"""An output replaces only the package's own unchanged file."""

from spectral_trust.files import write_output, write_together


def contents(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*")}


def test_a_file_is_kept_if_it_is_foreign_edited_or_of_another_kind(tmp_path, caplog):
    path = tmp_path / "a.txt"
    path.write_text("foreign")
    write_output(path, "first", "scores")
    write_output(path, "second", "scores")
    write_output(path, "answers", "answers")
    path.write_text("edited")
    write_output(path, "last", "answers")
    kept = {"a.1.txt": "foreign", "a.2.txt": "second", "a.3.txt": "edited"}
    assert contents(tmp_path) == kept | {"a.txt": "last"}
    assert [message.split()[-1] for message in caplog.messages] == list(kept)


def test_nothing_is_lost_where_the_cache_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / ".file").touch()
    monkeypatch.setenv("SPECTRAL_TRUST_CACHE", str(tmp_path / ".file"))
    for text in ("one", "one", "two"):
        write_output(tmp_path / "a", text, "scores")
    assert contents(tmp_path) == {"a.1": "one", "a": "two"}


def test_stale_files_go_and_edited_ones_are_kept(tmp_path):
    write_together(tmp_path, {"a.json": "1", "a.html": "1", "a.svg": "1"})
    (tmp_path / "a.svg").write_text("edited")
    write_together(tmp_path, {"a.json": "2"}, stale=["a.json", "a.html", "a.svg", "a.png"])
    assert contents(tmp_path) == {"a.json": "2", "a.1.svg": "edited"}
