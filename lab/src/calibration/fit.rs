//! Finds the non-negative parameters that bring a model's errors closest to zero, by the Gauss-Newton method.

const ITERATIONS: usize = 6;
/// A slope is taken over this share of a parameter's size. A simulation's results are too rough for a finer step.
const STEP: f64 = 0.15;
/// The search ends when an iteration takes less than this share off the sum of squares.
const LEAST_GAIN: f64 = 0.02;
const SWEEPS: usize = 500;

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The non-negative least squares of errors that are linear around `point`, by coordinate descent.
fn solve_linear<const N: usize>(mut point: [f64; N], errors: &[f64], slopes: &[Vec<f64>]) -> [f64; N] {
    let mut errors = errors.to_vec();
    for _ in 0..SWEEPS {
        for (value, slope) in point.iter_mut().zip(slopes).filter(|(_, slope)| dot(slope, slope) > 0.0) {
            let change = (-dot(slope, &errors) / dot(slope, slope)).max(-*value);
            *value += change;
            for (error, slope) in errors.iter_mut().zip(slope) {
                *error += change * slope;
            }
        }
    }
    point
}

/// Returns the best parameters that it has tried. Each of `start` must be above zero, and roughly right.
pub(super) fn least_squares<const N: usize, E>(
    start: [f64; N],
    mut errors_at: impl FnMut([f64; N]) -> Result<Vec<f64>, E>,
) -> Result<[f64; N], E> {
    let (mut point, mut errors) = (start, errors_at(start)?);
    for _ in 0..ITERATIONS {
        let mut slopes = Vec::new();
        for index in 0..N {
            let (mut moved, step) = (point, STEP * point[index].max(start[index]));
            moved[index] += step;
            slopes.push(errors_at(moved)?.iter().zip(&errors).map(|(new, old)| (new - old) / step).collect());
        }
        let (target, before) = (solve_linear(point, &errors, &slopes), dot(&errors, &errors));
        // The whole way may overshoot where the model bends.
        for share in [1.0, 0.5, 0.25] {
            let next = std::array::from_fn(|index| point[index] + share * (target[index] - point[index]));
            let next_errors = errors_at(next)?;
            if dot(&next_errors, &next_errors) < before {
                (point, errors) = (next, next_errors);
                break;
            }
        }
        if dot(&errors, &errors) >= (1.0 - LEAST_GAIN) * before {
            break;
        }
    }
    Ok(point)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fits `a + b x` to points.
    fn line(points: &[(f64, f64)]) -> [f64; 2] {
        let errors = |[a, b]: [f64; 2]| Ok::<_, ()>(points.iter().map(|(x, y)| a + b * x - y).collect());
        least_squares([1.0, 1.0], errors).unwrap().map(|value| (value * 1e3).round() / 1e3)
    }

    #[test]
    fn it_finds_a_line() {
        assert_eq!(line(&[(0.0, 3.0), (1.0, 5.0), (4.0, 11.0)]), [3.0, 2.0]);
    }

    #[test]
    fn no_parameter_goes_below_zero() {
        assert_eq!(line(&[(1.0, 1.0), (2.0, 4.5)]), [0.0, 2.0]);
    }
}
