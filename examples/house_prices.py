"""Predict house prices from size and bedrooms, by the normal equation and by gradient descent.

python examples/house_prices.py [--plot houses.png]
"""

import argparse

import numpy as np

import fastlr

HOUSE = [1650, 3]  # square feet and bedrooms


def simulated_sales(count=60):
    rng = np.random.default_rng(7)
    size = rng.lognormal(7.55, 0.35, count).round()
    bedrooms = np.clip(size / 800 + rng.normal(0.8, 0.6, count), 1, 6).round()
    price = 80_000 + 135 * size + 4_000 * bedrooms + rng.normal(0, 45_000, count)
    return np.column_stack([size, bedrooms]), price.round(-2)


def report(title, model):
    intercept, per_foot, per_bedroom = model.theta
    print(title)
    print(f"  price = {intercept:,.0f} {per_foot:+,.2f} * size {per_bedroom:+,.0f} * bedrooms")
    print(
        f"  {HOUSE[0]:,} sq ft with {HOUSE[1]} bedrooms sells for {model.predict(HOUSE)[0]:,.0f}\n"
    )


def draw(X, price, model, path):
    import matplotlib.pyplot as plt

    from fastlr import plot

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4.2), layout="constrained")
    runs = [
        fastlr.gradient_descent(X, price, learning_rate=rate, max_iter=50, tol=0)
        for rate in (0.01, 0.03, 0.1, 0.3)
    ]
    plot.costs(runs, ax=left).set_title("A larger rate gets there sooner")

    # Two parameters can be drawn: an intercept and a slope, here in thousands.
    size, thousands = X[:, 0] / 1000, price / 1000
    options = {"learning_rate": 0.35, "scale": None, "theta0": [400, 50], "keep_path": True}
    run = fastlr.gradient_descent(size, thousands, **options)
    plot.contours(run, size, thousands, ax=middle)
    middle.set(title="Unscaled, descent zigzags down a valley", ylabel="price per square foot")

    plot.residuals(model, X, price, ax=right).set_title("What the model leaves unexplained")
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", metavar="FILE", help="save three plots; needs Matplotlib")
    picture = parser.parse_args().plot
    X, price = simulated_sales()

    model = fastlr.fit(X, price)
    report(f"The normal equation, on {model.n_rows} simulated sales:", model)

    try:
        fastlr.gradient_descent(X, price, learning_rate=0.1, scale=None)
    except fastlr.DivergenceError as error:
        print(f"Descent on square feet and bedrooms as they are:\n  {error}\n")

    run = fastlr.gradient_descent(X, price, learning_rate=0.1)
    report(f"The same rate on scaled features, in {run.n_iter} steps:", run)

    run = fastlr.gradient_descent(X, price)
    report(f"Descent that chooses its own steps, in {run.n_iter}:", run)

    if picture:
        draw(X, price, model, picture)


if __name__ == "__main__":
    main()
