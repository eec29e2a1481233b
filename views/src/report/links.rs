//! On a team's server, each count leads to the rows behind it.

pub struct Links {
    pub project: Option<String>,
}

impl Links {
    pub fn to(&self, path: &str, filters: &[(&str, String)]) -> String {
        let project =
            self.project.iter().filter(|_| filters.iter().all(|(key, _)| *key != "project") && !path.contains("/p-"));
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(project.map(|name| ("project", name))).extend_pairs(filters);
        format!("{path}?{}", query.finish()).trim_end_matches('?').into()
    }
}
