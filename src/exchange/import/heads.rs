//! The two heads of a variational encoder, which we keep as one layer: the means, then the log
//! variances.

use super::foreign_module::ForeignModule;
use super::names::{contains_word, index, number_precedes};
use crate::nn::Buffer;
use crate::nn::objective::Latent;
use crate::util::text::{WrongCall, listed, quoted};
use anyhow::{Context, Result, bail, ensure};

const MEAN_WORDS: [&str; 3] = ["mu", "mean", "loc"];
const VARIANCE_WORDS: [&str; 2] = ["var", "variance"];
const DEVIATION_WORDS: [&str; 2] = ["std", "sigma"];

/// The indices of the two heads among the modules.
pub struct Heads {
    pub mean: usize,
    pub spread: usize,
    /// Turns the second head's output into a log variance.
    pub factor: f32,
}

/// Joins the heads, and tells whether there were any. `latent` is what the user has given.
pub fn join(modules: &mut Vec<ForeignModule>, latent: Option<Latent>) -> Result<bool> {
    let heads = match named(modules)? {
        Some(heads) => Some(heads),
        None => numbered(modules, latent)?,
    };
    let Some(Heads { mean, spread, factor }) = heads else { return Ok(false) };
    let second = modules[spread].clone();
    let first = &mut modules[mean];
    let both = format!("{} and {}", quoted(&first.path), quoted(&second.path));
    ensure!(
        latent.is_none_or(|latent| latent == Latent::Variational),
        "{both} are the heads of a variational encoder, and objective.latent is not variational"
    );
    let is_alike = first.tensors.len() == second.tensors.len()
        && first.tensors.iter().all(|(name, entry)| second.shape(name) == Some(&entry.shape));
    ensure!(is_alike, "the heads {both} do not have the same tensors");
    for (name, entry) in &mut first.tensors {
        let other = second.tensor(name).context("a head lacks a tensor")?.clone().into_array()?;
        let values = entry.clone().into_array()?.into_iter().chain(other * factor);
        entry.values = Buffer::F32(values.collect());
        entry.shape.iter_mut().take(1).for_each(|units| *units *= 2);
    }
    first.is_head = true;
    modules.remove(spread);
    Ok(true)
}

/// Also takes `logvar` to have the word `var`.
fn has_word(module: &ForeignModule, words: &[&str]) -> bool {
    let name = module.name.to_lowercase();
    let is_named =
        contains_word(&module.name, words) || words.iter().any(|word| name.ends_with(word));
    module.shape("weight").is_some_and(|shape| shape.len() > 1) && is_named
}

/// Heads such as `fc_mu` and `fc_logvar`.
pub fn named(modules: &[ForeignModule]) -> Result<Option<Heads>> {
    let is_spread = |module: &ForeignModule| {
        has_word(module, &VARIANCE_WORDS) || has_word(module, &DEVIATION_WORDS)
    };
    let Some(spread) = modules.iter().position(is_spread) else {
        return check_no_lone_mean(modules).map(|()| None);
    };
    let second = &modules[spread];
    let shown = quoted(&second.path);
    let is_mean = |module: &ForeignModule| {
        has_word(module, &MEAN_WORDS)
            && !is_spread(module)
            && module.shape("weight") == second.shape("weight")
    };
    let mean = modules.iter().position(is_mean).with_context(|| {
        format!("{shown} looks like the second head of a variational encoder, and no layer is named as its mean")
    })?;
    let is_variance = has_word(second, &VARIANCE_WORDS);
    ensure!(
        is_variance || second.name.to_lowercase().contains("log"),
        "{shown} may give a deviation or its logarithm; if it is the logarithm, put log in its name"
    );
    // The log of a deviation is half the log of the variance.
    let factor = if is_variance { 1.0 } else { 2.0 };
    Ok(Some(Heads { mean, spread, factor }))
}

/// Square heads would also fit one after the other, as a plain chain.
fn check_no_lone_mean(modules: &[ForeignModule]) -> Result<()> {
    for mean in modules.iter().filter(|module| has_word(module, &MEAN_WORDS)) {
        let is_twin = |module: &&ForeignModule| {
            module.path != mean.path && module.shape("weight") == mean.shape("weight")
        };
        if let Some(twin) = modules.iter().find(is_twin) {
            bail!(
                "{} and {} look like the heads of a variational encoder; if the second gives the log variance, put logvar in its name",
                quoted(&mean.path),
                quoted(&twin.path)
            );
        }
    }
    Ok(())
}

/// Two `modules` that can only be the heads, if their numbers put them in an order.
pub fn in_series(modules: &[ForeignModule]) -> Result<Heads> {
    let is_before = |a: usize, b: usize| number_precedes(&modules[a].path, &modules[b].path);
    let mut orders = [(0, 1), (1, 0)].into_iter().filter(|_| modules.len() == 2);
    let Some((mean, spread)) = orders.find(|&(a, b)| is_before(a, b)) else {
        bail!(
            "the names {} do not tell which head gives the means; put mu in its name, and logvar in that of the other",
            listed(modules.iter().map(|module| &module.path))
        )
    };
    let [first, second] = [mean, spread].map(|head| quoted(&modules[head].path));
    tracing::info!("{first} gives the means, and {second} the log variances");
    Ok(Heads { mean, spread, factor: 1.0 })
}

/// `fc21` for the means and `fc22` for the log variances, as in PyTorch's own example.
fn numbered(modules: &mut [ForeignModule], latent: Option<Latent>) -> Result<Option<Heads>> {
    let find = |name: String| modules.iter().position(|module| module.name == name);
    let pair = |(mean, module): (usize, &ForeignModule)| {
        let stem = module.name.strip_suffix('1')?;
        let spread = find(format!("{stem}2"))?;
        let is_pair = stem.ends_with(|letter: char| letter.is_ascii_digit())
            && index(stem).is_none()
            && module.is_linear()
            && module.shape("weight") == modules[spread].shape("weight");
        // In a long chain, `fc11` and `fc12` merely follow `fc10`.
        (is_pair && find(format!("{stem}0")).is_none()).then_some((mean, spread))
    };
    let Some((mean, spread)) = modules.iter().enumerate().find_map(pair) else { return Ok(None) };
    let first = quoted(&modules[mean].path);
    let second = quoted(&modules[spread].path);
    let is_square =
        matches!(modules[mean].shape("weight"), Some([rows, columns]) if rows == columns);
    match latent {
        None if is_square => bail!(WrongCall(format!(
            "{first} and {second} may be two layers of a chain, or the heads of a variational encoder; give objective.latent as plain or variational"
        ))),
        Some(Latent::Plain | Latent::Adversarial) if is_square => return Ok(None),
        _ => tracing::info!("{first} gives the means, and {second} the log variances"),
    }
    // As `fc2`, the joined layer has its place between `fc1` and `fc3`.
    modules[mean].name.pop();
    Ok(Some(Heads { mean, spread, factor: 1.0 }))
}
