// Runs before optuna-dashboard's own script.
(() => {
  // Its home button would draw its own list without asking the server.
  addEventListener("click", (event) => {
    if (event.target.closest('a[href="/dashboard/"]')) event.stopPropagation();
  }, true);

  // A legend takes its width from the plot. The ID leads to the full name in the list beside it.
  const LEGEND_LENGTH = 24;
  const forLegend = (id, name) => {
    const brief = name.replaceAll(" + ", "+").replace(/([^\s+]{3})[^\s+]+/g, "$1");
    const text = `${id}. ${`${id}. ${name}`.length > LEGEND_LENGTH ? brief : name}`;
    return text.length > LEGEND_LENGTH ? `${text.slice(0, LEGEND_LENGTH - 1)}…` : text;
  };

  const ask = window.fetch;
  const label = document.querySelector("#read-only"), usualLabel = label.textContent;
  let firstInstance;
  window.fetch = async (...request) => {
    const answer = await ask(...request).catch((error) => {
      if (error.name !== "AbortError") label.textContent = "The server doesn't answer";
      throw error;
    });
    label.textContent = usualLabel;
    if (!answer.url.startsWith(`${location.origin}/api/`)) return answer;

    // The tab adds new trials to those that it holds, which may be a deleted study's.
    const instance = answer.headers.get("Tuner-Instance");
    if (!instance || instance !== (firstInstance ??= instance)) {
      location.assign("/");
      return new Promise(() => {});
    }

    const id = answer.url.match(/\/api\/studies\/(\d+)\?/)?.[1];
    if (!id || !answer.ok || !location.pathname.endsWith("/compare-studies")) return answer;
    const study = await answer.json();
    return Response.json({ ...study, name: forLegend(id, study.name) });
  };
})();
