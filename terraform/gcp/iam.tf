# A service account for each kind of function, and one for the schedules.

locals {
  invokers = [["scheduler", "poll"], ["poll", "chunk"], ["snapshot", "chunk"], ["poll", "admin"]]
}

resource "google_service_account" "this" {
  for_each = toset(concat(local.handlers, ["scheduler"]))

  project      = var.project
  account_id   = "${var.name}-${each.key}"
  display_name = "rowferry ${var.name}: ${each.key}"

  depends_on = [google_project_service.this]
}

# Firestore has roles only on the project. The condition narrows this one to the store.
resource "google_project_iam_member" "state" {
  for_each = toset(local.handlers)

  project = var.project
  role    = "roles/datastore.user"
  member  = google_service_account.this[each.key].member

  condition {
    title      = "${var.name}-state"
    expression = "resource.name == \"projects/${var.project}/databases/${google_firestore_database.state.name}\""
  }
}

resource "google_pubsub_topic_iam_member" "publish" {
  for_each = toset(var.kafka == null ? local.handlers : [])

  project = split("/", local.topic_ids[0])[1]
  topic   = basename(local.topic_ids[0])
  role    = "roles/pubsub.publisher"
  member  = google_service_account.this[each.key].member
}

resource "google_secret_manager_secret_iam_member" "read" {
  for_each = merge([for handler in local.handlers : {
    for id in local.secret_ids[handler == "admin" ? "admin" : "poller"] : "${handler} ${id}" => { handler = handler, id = id }
  }]...)

  project   = split("/", each.value.id)[1]
  secret_id = basename(each.value.id)
  role      = "roles/secretmanager.secretAccessor"
  member    = google_service_account.this[each.value.handler].member
}

resource "google_storage_bucket_iam_member" "code" {
  for_each = toset(local.handlers)

  bucket = google_storage_bucket.code.name
  role   = "roles/storage.objectViewer"
  member = google_service_account.this[each.key].member
}

# An event that is sent again replaces its object, which a mere creator may not do.
resource "google_storage_bucket_iam_member" "overflow" {
  for_each = toset(local.has_overflow ? local.handlers : [])

  bucket = google_storage_bucket.overflow[0].name
  role   = "roles/storage.objectUser"
  member = google_service_account.this[each.key].member
}

resource "google_cloud_run_v2_service_iam_member" "invoke" {
  for_each = merge([for key in keys(var.pipelines) : {
    for pair in local.invokers : "${key}-${pair[0]}${pair[1] == "admin" ? "-admin" : ""}" => { caller = pair[0], function = "${key}-${pair[1]}" }
  }]...)

  project  = var.project
  location = var.region
  name     = google_cloud_run_v2_service.this[each.value.function].name
  role     = "roles/run.invoker"
  member   = google_service_account.this[each.value.caller].member
}
