"""Tips that name a point's values by the titles of the axes, in place of x, y and z."""

from cutwise.report.blocks import Figure


def with_named_tips(figure: Figure) -> Figure:
    titles = {name: figure["layout"][f"{name}axis"].get("title", {}).get("text") for name in "xy"}
    traces = []
    for trace in figure["data"]:
        named = titles | ({"z": trace["colorbar"]["title"]["text"]} if "z" in trace else {})
        lines = ["%{hovertext}"] * ("hovertext" in trace)
        for name, title in named.items():
            is_number = "ticktext" not in figure["layout"].get(f"{name}axis", {})
            lines.append(f"{title}: " * bool(title) + f"%{{{name}{':.5~g' * is_number}}}")
        template = "<br>".join(lines) + "<extra></extra>" * ("z" in trace or len(figure["data"]) == 1)
        traces.append(trace if trace.get("hoverinfo") == "skip" else trace | {"hovertemplate": template})
    return figure | {"data": traces}
