"""A small study of candidates whose recommendation is the adaptive blend."""

from tests.tuner.test_adaptive import lists_with

NAMES = ("ctr", "flat", "margin", "price")
TRADEOFF = '[tradeoff]\nmaximize = "price"\ngive_up = 0.1\nk = 3'


def write_adaptive_study(folder, names=NAMES, search=""):
    """Short lists go by ctr and long ones by margin. A high price deters, and flat gives all one score.

    Of the blends, only that of all but price is searched. So flat has a weight, and price only reorders.
    """
    folder.mkdir(exist_ok=True)
    frame = lists_with(lambda f: 6 * f.margin.where(f.length > 6, f.ctr) - 4 * f.price)
    frame.assign(flat=1.0, twin=frame.ctr).to_csv(folder / "lists.csv", index=False)
    factors = "".join(f'[factors.{name}]\nkind = "column"\n' for name in names)
    blend = [name for name in names if name != "price"]
    (folder / "shop.toml").write_text(
        'metric = "ndcg@10"\n[candidates]\npath = "lists.csv"\nuser = "request"\nlabel = "clicked"\n'
        f"{factors}[search]\ntrials = 32\ncombinations = [{blend}]\n{search}\n"
    )
    return folder / "shop.toml"
