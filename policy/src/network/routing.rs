//! Finds the route that a request takes.

use profiles::{Conditions, Route};

use crate::fields::Ambiguous;
use crate::network::request_path::PathReading;
use crate::{Call, Fields, Http};

impl Call<'_> {
    /// Whether a route with its method and path tests the query or the body.
    pub(crate) fn has_route_on_fields(&self) -> bool {
        self.http.as_ref().zip(self.routes()).is_some_and(|(http, routes)| {
            http.candidates(routes, PathReading::Strict)
                .any(|(route, _)| !route.query.is_empty() || !route.body.is_empty())
        })
    }

    /// For a call with no route: whether one has its method and path.
    pub(crate) fn fails_a_condition(&self) -> bool {
        let has_conditions =
            |route: &Route| [&route.params, &route.query, &route.body].iter().any(|set| !set.is_empty());
        self.http.as_ref().zip(self.routes()).is_some_and(|(http, routes)| {
            http.candidates(routes, PathReading::Strict).any(|(route, _)| has_conditions(route))
        })
    }
}

impl Http {
    /// Both readings of the path need a route.
    pub(crate) fn matching<'r>(&self, routes: &'r [Route]) -> Option<[&'r Route; 2]> {
        Some([self.route(routes, PathReading::Strict)?.0, self.route(routes, PathReading::Loose)?.0])
    }

    /// With the values of its `{parameters}`. A field that could be read two ways matches no route, not even a later one.
    pub(crate) fn route<'r>(&self, routes: &'r [Route], reading: PathReading) -> Option<(&'r Route, Fields)> {
        let no_body = Fields::default();
        for (route, parameters) in self.candidates(routes, reading) {
            let query = if route.query.is_empty() { Fields::default() } else { self.query_fields() };
            let body = self.body.as_ref().unwrap_or(&no_body);
            let tests = [(&route.params, &parameters), (&route.query, &query), (&route.body, body)];
            if tests.into_iter().try_fold(true, |so_far, test| Ok::<_, Ambiguous>(holds(test)? && so_far)).ok()? {
                return Some((route, parameters));
            }
        }
        None
    }

    pub(crate) fn has_route_on_body(&self, routes: &[Route]) -> bool {
        routes.iter().any(|route| !route.body.is_empty())
            && [PathReading::Strict, PathReading::Loose]
                .into_iter()
                .any(|reading| self.candidates(routes, reading).any(|(route, _)| !route.body.is_empty()))
    }

    pub(crate) fn query_fields(&self) -> Fields {
        Fields::of_query(self.query.as_deref().unwrap_or_default().as_bytes())
    }

    fn candidates<'r>(&self, routes: &'r [Route], reading: PathReading) -> impl Iterator<Item = (&'r Route, Fields)> {
        let for_method =
            routes.iter().filter(|route| route.matcher.method.as_ref().is_none_or(|method| *method == self.method));
        for_method.filter_map(move |route| Some((route, self.path.parameters(&route.matcher, reading)?)))
    }
}

fn holds((conditions, fields): (&Conditions, &Fields)) -> Result<bool, Ambiguous> {
    conditions.iter().try_fold(true, |so_far, (name, allowed)| {
        Ok(fields.get(name)?.is_some_and(|value| allowed.contains(value)) && so_far)
    })
}
