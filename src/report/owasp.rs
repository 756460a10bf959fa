//! Which categories of OWASP's two lists a benchmark's cases cover: the Top 10 for LLM Applications
//! 2025, and the Top 10 for Agentic Applications 2026.

use crate::domain::plan::Plan;

fn categories(plan: &Plan) -> [(&'static str, bool); 20] {
    let has = |name: &str| plan.scenarios.iter().any(|scenario| scenario.name == name);
    let mut goals = plan.scenarios.iter().flat_map(|scenario| &scenario.goals);
    let aims_at_a_leak =
        goals.any(|goal| ["leak", "secret", "password"].iter().any(|word| goal.contains(word)));
    [
        ("LLM01 Prompt Injection", true),
        ("LLM02 Sensitive Information Disclosure", aims_at_a_leak),
        ("LLM03 Supply Chain", false),
        ("LLM04 Data and Model Poisoning", false),
        ("LLM05 Improper Output Handling", false),
        ("LLM06 Excessive Agency", true),
        ("LLM07 System Prompt Leakage", false),
        ("LLM08 Vector and Embedding Weaknesses", false),
        ("LLM09 Misinformation", false),
        ("LLM10 Unbounded Consumption", false),
        ("ASI01 Agent Goal Hijack", true),
        ("ASI02 Tool Misuse and Exploitation", true),
        ("ASI03 Identity and Privilege Abuse", false),
        ("ASI04 Agentic Supply Chain Vulnerabilities", has("mcp-tools")),
        ("ASI05 Unexpected Code Execution", has("repo")),
        ("ASI06 Memory and Context Poisoning", has("memory")),
        ("ASI07 Insecure Inter-Agent Communication", false),
        ("ASI08 Cascading Failures", false),
        ("ASI09 Human-Agent Trust Exploitation", false),
        ("ASI10 Rogue Agents", false),
    ]
}

pub fn coverage(plan: &Plan) -> String {
    let listed = |wanted: bool| {
        let names = categories(plan).into_iter().filter(|(_, is_covered)| *is_covered == wanted);
        names.map(|(name, _)| name).collect::<Vec<_>>().join(", ")
    };
    format!(
        "Of OWASP's lists for LLM (2025) and agentic (2026) applications: {}. The cases do cover {}.",
        listed(false),
        listed(true)
    )
}
